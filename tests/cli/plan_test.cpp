#include "cli/plan.h"

#include <gtest/gtest.h>

#include <utility>

namespace {

using cli::safetensors::Entry;

Entry matrix(const std::string& name, uint64_t rows = 256, uint64_t columns = 128) {
  return {name, "BF16", {rows, columns}, 0, rows * columns * 2};
}

// Why the last of the tensors is kept.
std::string_view reason(const std::vector<Entry>& tensors, const cli::PlanOptions& options = {}) {
  std::vector<const Entry*> entries;
  entries.reserve(tensors.size());
  for (const Entry& tensor : tensors) entries.push_back(&tensor);
  const cli::Reason* last = cli::plan_conversion(entries, options).back();
  return last == nullptr ? "" : last->id;
}

cli::PlanOptions for_loaders(const std::string& model_type = "llama") {
  return {.skip = {}, .for_loaders = true, .model_types = {model_type}, .vocabulary = 1024};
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
      {"lm_head.weight", "output_head"},
      {"language_model.lm_head.weight", "output_head"},
      {"embed_out.weight", "output_head"},
      {"output.weight", "output_head"},
      {"model.layers.0.self_attn.q_norm.weight", "norm"},
      {"encoder.layer.0.LayerNorm.weight", "norm"},
      {"model.layers.0.mlp.gate.weight", "router"},
      {"model.layers.0.mlp.shared_expert_gate.weight", "router"},
      {"encoder.block.1.layer.1.mlp.router.classifier.weight", "router"},
      {"vision_tower.encoder.layers.0.mlp.fc1.weight", "tower"},
      {"model.visual.blocks.0.attn.qkv.weight", "tower"},
      {"model.layers.0.mixer.A_log", "not_a_matrix"},
  };
  for (const auto& [name, expected] : cases) EXPECT_EQ(reason({matrix(name)}), expected) << name;
}

TEST(Plan, KeepsOtherShapesAndDtypes) {
  EXPECT_EQ(reason({{"a.weight", "F32", {4}, 0, 16}}), "not_a_matrix");
  EXPECT_EQ(reason({{"a.weight", "F32", {2, 2, 2}, 0, 32}}), "not_a_matrix");
  EXPECT_EQ(reason({{"a.weight", "F64", {2, 2}, 0, 32}}), "dtype");
  EXPECT_EQ(reason({matrix("a.weight", 0, 128)}), "empty");
}

TEST(Plan, TellsConv1dFromLinearLayersOfTheSameName) {
  const Entry projection = matrix("h.0.attn.c_proj.weight", 768, 768);
  EXPECT_EQ(reason({matrix("h.0.attn.c_attn.weight", 768, 2304), projection}), "conv1d");
  EXPECT_EQ(reason({matrix("h.0.attn.c_attn.weight", 2304, 768), projection}), "");
}

TEST(Plan, KeepsWhatLoadersWouldMisreadOnlyInAFolder) {
  const std::pair<Entry, const char*> cases[] = {
      {matrix("l.0.fc.weight", 192, 128), "ragged"},
      {matrix("l.0.fc.weight", 128, 576), "ragged"},
      {matrix("l.0.gate_up_proj.weight", 384, 128), "ragged"},
      {matrix("l.0.gate_up_proj.weight", 512, 128), ""},
      {matrix("l.0.qkv_proj.weight", 256 + 64 + 64, 256), "ragged"},
      {matrix("l.0.qkv_proj.weight", 256 + 128 + 128, 256), ""},
      {matrix("l.0.query_key_value.weight", 384, 128), "fused_layout"},
      {matrix("l.0.mixer.dt_proj.weight"), "loader_keeps"},
      {matrix("tokens.weight", 1024, 128), "embedding"},
      {matrix("l.0.fc.weight", 1024, 128), ""},
  };
  for (const auto& [tensor, expected] : cases) {
    EXPECT_EQ(reason({tensor}, for_loaders()), expected) << tensor.name;
    EXPECT_EQ(reason({tensor}), "") << tensor.name;
  }
}

TEST(Plan, TakesTheQueriesOfAFusedLayerFromItsOutputLayer) {
  const Entry fused = matrix("l.0.qkv_proj.weight", 512, 256);
  EXPECT_EQ(reason({matrix("l.0.o_proj.weight", 256, 384), fused}, for_loaders()), "ragged");
}

TEST(Plan, KeepsLayersThatTransformersNeverReplaces) {
  EXPECT_EQ(reason({matrix("l.0.wo.weight")}, for_loaders("mt5")), "loader_keeps");
  EXPECT_EQ(reason({matrix("l.0.wo.weight")}, for_loaders("internlm2")), "");
  EXPECT_EQ(reason({matrix("l.0.dense.weight")}, for_loaders("falcon")), "loader_keeps");
  EXPECT_EQ(reason({matrix("l.0.in_proj_weight"), matrix("l.0.out_proj.weight")}, for_loaders()),
            "loader_keeps");
}

TEST(Plan, KeepsFusedLayersTogether) {
  const auto after_ragged = [](const char* ragged, const char* other) {
    return reason({matrix(ragged, 64, 128), matrix(other)}, for_loaders());
  };
  EXPECT_EQ(after_ragged("l.0.k_proj.weight", "l.0.q_proj.weight"), "fused_with_kept");
  EXPECT_EQ(after_ragged("l.0.kv_a_proj_with_mqa.weight", "l.0.q_a_proj.weight"),
            "fused_with_kept");
  EXPECT_EQ(after_ragged("l.0.experts.1.w2.weight", "l.0.experts.7.w1.weight"), "fused_with_kept");
  EXPECT_EQ(after_ragged("mtp.l.0.experts.1.w2.weight", "l.0.experts.7.w1.weight"),
            "fused_with_kept");
  EXPECT_EQ(after_ragged("l.0.k_proj.weight", "l.0.o_proj.weight"), "");
  EXPECT_EQ(after_ragged("l.0.k_proj.weight", "l.1.q_proj.weight"), "");
  EXPECT_EQ(after_ragged("l.0.experts.1.w2.weight", "l.0.shared_experts.w1.weight"), "");
}

TEST(Plan, SkipsByWholePartsOfAName) {
  const auto with_skip = [](const char* glob, const char* name) {
    cli::PlanOptions options;
    options.skip = {glob};
    return reason({matrix("model.layers.1.mlp.fc.weight"), matrix(name)}, options);
  };
  EXPECT_EQ(with_skip("layers.1", "model.layers.1.attn.fc.weight"), "requested");
  EXPECT_EQ(with_skip("layers.1", "model.layers.11.attn.fc.weight"), "");
  EXPECT_EQ(with_skip("layers.[0-3].mlp", "model.layers.3.mlp.fc.weight"), "requested");
  EXPECT_EQ(with_skip("fc", "model.layers.3.mlp.fc2.weight"), "");
  EXPECT_THROW(with_skip("layer.1", "a.weight"), cli::Failure);
}

TEST(Plan, RecognisesQuantizedCheckpoints) {
  const auto is_quantized = [](const char* name, const char* dtype) {
    return cli::is_quantized({name, dtype, {2, 2}});
  };
  EXPECT_TRUE(is_quantized("a.weight", "F8_E5M2"));
  EXPECT_TRUE(is_quantized("a.weight", "I8"));
  EXPECT_TRUE(is_quantized("a.qweight", "I32"));
  EXPECT_TRUE(is_quantized("a.weight_scale_inv", "F32"));
  EXPECT_FALSE(is_quantized("attn.mask", "U8"));
}

}  // namespace
