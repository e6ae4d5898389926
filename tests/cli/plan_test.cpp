#include "cli/plan.h"

#include <gtest/gtest.h>

#include <utility>

namespace {

using cli::safetensors::Entry;

Entry matrix(const std::string& name, uint64_t rows = 256, uint64_t columns = 128) {
  return {name, "BF16", {rows, columns}, 0, rows * columns * 2};
}

// Why the last of the tensors is kept.
std::string_view reason(const std::vector<Entry>& tensors) {
  return cli::plan_conversion(tensors).back().kept_because;
}

TEST(Plan, ConvertsLinearLayers) {
  for (const char* name : {
           "weight",
           "model.layers.0.self_attn.q_proj.weight",
           "model.layers.0.mlp.gate_proj.weight",
           "model.layers.0.mlp.gate_up_proj.weight",
           "model.layers.0.mlp.experts.7.down_proj.weight",
           "model.layers.0.mlp.shared_expert.up_proj.weight",
           "encoder.block.0.layer.1.DenseReluDense.wi_0.weight",
           "bert.encoder.layer.0.output.dense.weight",
       }) {
    EXPECT_EQ(reason({matrix(name)}), "") << name;
  }
}

TEST(Plan, KeepsTheLayersThatLoadersDoNotConvert) {
  const std::pair<const char*, const char*> cases[] = {
      {"model.embed_tokens.weight", "embedding"},
      {"bert.embeddings.position_embeddings.weight", "embedding"},
      {"wte.weight", "embedding"},
      {"transformer.wpe.weight", "embedding"},
      {"tok_emb.weight", "embedding"},
      {"shared.weight", "embedding"},
      {"encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight", "embedding"},
      {"lm_head.weight", "output head"},
      {"language_model.lm_head.weight", "output head"},
      {"embed_out.weight", "output head"},
      {"output.weight", "output head"},
      {"model.layers.0.self_attn.q_norm.weight", "norm"},
      {"encoder.layer.0.LayerNorm.weight", "norm"},
      {"model.layers.0.mlp.gate.weight", "router gate"},
      {"model.layers.0.mlp.shared_expert_gate.weight", "router gate"},
      {"encoder.block.1.layer.1.mlp.router.classifier.weight", "router gate"},
      {"vision_tower.encoder.layers.0.mlp.fc1.weight", "vision tower"},
      {"model.visual.blocks.0.attn.qkv.weight", "vision tower"},
      {"model.layers.0.mixer.A_log", "not a weight matrix"},
  };
  for (const auto& [name, expected] : cases) EXPECT_EQ(reason({matrix(name)}), expected) << name;
}

TEST(Plan, KeepsOtherShapesAndDtypes) {
  EXPECT_EQ(reason({{"a.weight", "F32", {4}, 0, 16}}), "not a weight matrix");
  EXPECT_EQ(reason({{"a.weight", "F32", {2, 2, 2}, 0, 32}}), "not a weight matrix");
  EXPECT_EQ(reason({{"a.weight", "F64", {2, 2}, 0, 32}}), "not f32, f16 or bf16");
  EXPECT_EQ(reason({matrix("a.weight", 0, 128)}), "empty");
}

TEST(Plan, TellsConv1dFromLinearLayersOfTheSameName) {
  const Entry projection = matrix("h.0.attn.c_proj.weight", 768, 768);
  EXPECT_EQ(reason({matrix("h.0.attn.c_attn.weight", 768, 2304), projection}), "Conv1D layer");
  EXPECT_EQ(reason({matrix("h.0.attn.c_attn.weight", 2304, 768), projection}), "");
}

TEST(Plan, RecognisesQuantizedCheckpoints) {
  const auto is_quantized = [](const char* name, const char* dtype) {
    const Entry tensors[] = {matrix("other.weight"), {name, dtype, {2, 2}}};
    return cli::find_quantized(tensors) == &tensors[1];
  };
  EXPECT_TRUE(is_quantized("a.weight", "F8_E5M2"));
  EXPECT_TRUE(is_quantized("a.weight", "I8"));
  EXPECT_TRUE(is_quantized("a.qweight", "I32"));
  EXPECT_TRUE(is_quantized("a.weight_scale_inv", "F32"));
  EXPECT_FALSE(is_quantized("attn.mask", "U8"));
}

}  // namespace
