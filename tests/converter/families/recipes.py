"""What the general rules for tiny models cannot know about single model types."""


def text(fields):
    return {"text_config": fields}


def layers(*kinds):
    return {"num_hidden_layers": len(kinds), "layer_types": [*kinds]}


ROPE = {"rope_type": "default", "rope_theta": 10000.0}
FORECAST = {"prediction_length": 8}
HEAD = {"head_dim": 128}
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
TEXT_T5 = {"text_config": {"model_type": "t5", "feed_forward_proj": "gated-gelu"}}
TEXT_MOE = {"text_config": {"model_type": "qwen3_moe"}}
BERT_DECODER = {"model_type": "bert", "is_decoder": True, "add_cross_attention": True}
COMPASS = {"rope_parameters": {"full_attention": ROPE, "sliding_attention": ROPE}}
GEMMA_EXPERTS = {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 384}
MLA = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
DOTS3 = MLA | {"head_dim": 192, "per_layer_config": {}}
INDEXER = HEAD | {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 128}
INDEXER |= {"indexer_budget": 64, "indexer_compress_ratio": 4, "output_gate_type": "sigmoid"}
TINY_VIT = {
    "architecture": "vit_pe_core_large_patch14_336",
    "model_args": {"embed_dim": 256, "depth": 1},
}
TINY_DAC = {"dac_config": {"encoder_hidden_size": 8}}
AUDIO_AND_VIDEO = {"audio_config": TINY_DAC, "video_config": {"vision_config": TINY_VIT}}
LOW_RANK_QUERY = {"q_lora_rank": 128}
LATENT_EXPERTS = {"moe_latent_size": 128}
NARROW_EMBEDDING = {"embedding_size": 128}
GATED_T5 = {"feed_forward_proj": "gated-gelu"}
LIKE_DEEPSEEK = {"topk_method": "noaux_tc", "first_k_dense_replace": 1}
LFM2 = layers("conv", "full_attention") | {"conv_dim": 256, "block_dim": 256}
NOMIC = {"activation_function": "swiglu", "n_embd": 256, "n_inner": 384, "n_layer": 2}
NOMIC |= dict.fromkeys(["mlp_fc1_bias", "mlp_fc2_bias", "qkv_proj_bias"], False)
NOMIC |= {
    "rotary_emb_scale_base": None,
    "rotary_emb_interleaved": False,
    "layer_norm_epsilon": 1e-12,
}
FULL_QUERY = {"q_lora_rank": None}

# Fields without which there is no model, or none that vLLM loads.
SETTINGS = {
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "apertus1p5": {
        "audio_config": {"codebook_dim": 256, "hidden_size": 256, "codebook_size": 64},
        "image_token_offset": 256,
        "audio_token_offset": 320,
        "vision_config": {"codebook_size": 64},
    },
    "autoformer": FORECAST,
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "cohere_asr_v2": {
        "alignment_head_config": {"word_timestamp_layer": 1, "word_boundary_layer": 1}
    },
    "cohere_compass": text(COMPASS) | {"tie_word_embeddings": True},
    "cohere_compass_text": COMPASS,
    "csm": {"codec_config": {"upsample_groups": 256}},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0}},
    "deepseek_ocr2": text(
        ROUTED | {"num_hidden_layers": 2, "mlp_layer_types": ["dense", "sparse"]}
    ),
    "deepseek_v2": ROUTED,
    "deepseek_v3": LIKE_DEEPSEEK,
    "deepseek_v32": LIKE_DEEPSEEK,
    "diffusion_gemma": text(GEMMA_EXPERTS),
    "dots1": ROUTED | {"n_shared_experts": 1},
    "dots3_note": text(DOTS3 | {"hidden_size": 256})
    | {
        "vision_config": {
            "hidden_size": 256,
            "adapter_in_dim": 256,
            "adapter_out_dim": 256,
            "num_attention_heads": 2,
        },
        "audio_config": {
            "hidden_size": 256,
            "adapter_input_size": 256,
            "adapter_output_size": 256,
            "num_attention_heads": 2,
        },
    },
    "dots3_note_text": DOTS3,
    "emu3": {"vocabulary_map": {"<image>": 1, "<|extra_200|>": 2}},
    "encoder-decoder": {"encoder": {"model_type": "bert"}, "decoder": BERT_DECODER},
    "esm": {"vocab_size": 640, "pad_token_id": 1, "mask_token_id": 2},
    "falcon_h1": {"mamba_d_ssm": 512},
    "gemma3n": text({"num_kv_shared_layers": 0})
    | {"vision_config": {"model_args": {"channel_multiplier": 0.1}}},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gemma4": {
        "vision_config": {"model_type": "gemma4_vision"},
        "audio_config": {"model_type": "gemma4_audio"},
    },
    "gemma4_assistant": text(
        {
            "model_type": "gemma4_text",
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
        }
    ),
    "gemma4_unified": {"vision_config": {"model_type": "gemma4_unified_vision"}},
    "glm4_moe": HEAD,
    "glm4_moe_lite": LIKE_DEEPSEEK,
    "glm4v_moe": text(HEAD | {"use_qk_norm": False}),
    "glm_moe_dsa": LIKE_DEEPSEEK,
    "gpt_neox_japanese": {"intermediate_multiple_size": 2},
    "granite4_vision": {"downsample_rate": "1/7", "deepstack_layer_map": [[-1, 0]]},
    "granitemoehybrid": layers("linear_attention", "full_attention"),
    "hiera": {
        "num_heads": [1, 2, 4, 8],
        "decoder_hidden_size": 256,
        "decoder_depth": 1,
        "decoder_num_heads": 2,
    },
    "hunyuan_v1_dense": HEAD,
    "hunyuan_v1_moe": HEAD,
    "hunyuan_vl": text(HEAD),
    "hunyuan_vl_text": HEAD,
    "hy_v3": {
        "first_k_dense_replace": 1,
        "expert_hidden_dim": 384,
        "qk_norm": True,
        "route_norm": True,
    },
    "hy_v4_vl": text(MLA | {"head_dim": 64, "qk_head_dim": 192}),
    "hy_v4_vl_text": MLA | {"head_dim": 64, "qk_head_dim": 192},
    "informer": FORECAST,
    "kolibri1_1": {"num_attention_heads": 4, "num_key_value_heads": 2, "index_num_heads": 2}
    | layers("sliding_attention", "indexed_attention")
    | {"index_layers": [1], "kv_source_layers": [0, 1], "mlp_only_layers": [0]},
    "kyutai_speech_to_text": {"codec_config": {"upsample_groups": 256}},
    "lfm2": LFM2,
    "lfm2_moe": layers("conv", "full_attention", "conv"),
    "lfm2_vl": text(LFM2),
    "llama4": {
        "vision_config": {
            "intermediate_size": 1024,
            "projector_input_dim": 256,
            "projector_output_dim": 256,
            "vision_output_dim": 256,
        }
    },
    "longcat_flash": {
        "mla_scale_q_lora": True,
        "mla_scale_kv_lora": True,
        "zero_expert_type": "identity",
    },
    "mamba2": {"hidden_size": 256, "num_heads": 8, "head_dim": 64},
    "marian": {
        "pad_token_id": 1,
        "decoder_start_token_id": 1,
        "vocab_size": 640,
        "decoder_vocab_size": 640,
    },
    "mimi": {"upsample_groups": 256},
    "minimax_m2": {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True},
    "ministral": HEAD,
    "moonshine_streaming": {"num_key_value_heads": 2},
    "muse_spark": text({"hidden_size": 256}) | {"audio_config": {"out_hidden_size": 256}},
    "nemotron": {"num_key_value_heads": 2},
    "neucodec": {"encoder_hidden_size": 4},
    "nomic_bert": NOMIC,
    "pe_audio": {"audio_config": TINY_DAC},
    "pe_audio_encoder": TINY_DAC,
    "pe_audio_video": {"audio_video_config": AUDIO_AND_VIDEO},
    "pe_audio_video_encoder": AUDIO_AND_VIDEO,
    "pe_video": {"video_config": {"vision_config": TINY_VIT}},
    "pe_video_encoder": {"vision_config": TINY_VIT},
    "perception_lm": {"vision_config": TINY_VIT},
    "qwen3_asr": {"audio_config": {"conv_chunksize": 500}},
    "qwen3_omni_moe": {
        "talker_config": text({"shared_expert_intermediate_size": 384}) | {"spatial_merge_size": 2},
        "thinker_config": {"vision_config": {"image_size": 768, "apply_vit_abs_pos_embed": True}},
    },
    "qwen3_omni_moe_thinker": {
        "vision_config": {"image_size": 768, "apply_vit_abs_pos_embed": True}
    },
    "qwen3_vl_moe": text({"norm_topk_prob": True}),
    "qwen4_exp": text(INDEXER) | {"vision_config": {"deepstack_visual_indexes": []}},
    "qwen4_exp_text": INDEXER,
    "reformer": {"is_decoder": True},
    "sapiens2": {
        "head_config": {
            "upsample_out_channels": [8],
            "upsample_kernel_sizes": [4],
            "conv_out_channels": [8],
            "conv_kernel_sizes": [1],
        }
    },
    "sarvam_mla": LIKE_DEEPSEEK,
    "speech-encoder-decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": BERT_DECODER},
    "t5gemma2_encoder": text({"dropout_rate": 0.0}),
    "time_series_transformer": FORECAST,
    # transformers raises if no attention layer is FP8, and the test skips the first and the last.
    "unlimited_ocr": text(
        {"num_hidden_layers": 3, "mlp_layer_types": ["dense", "sparse", "sparse"]}
        | {"layer_types": ["reference_sliding_attention"] * 3}
    ),
    "vision-encoder-decoder": {
        "encoder": {"model_type": "vit"},
        "decoder": {"model_type": "trocr"},
    },
    "xcodec2": {"encoder_hidden_size": 4},
    "zamba2": {
        "num_hidden_layers": 5,
        "hybrid_layer_ids": [1, 3],
        "layers_block_type": ["linear_attention", "hybrid"] * 2 + ["linear_attention"],
        "hidden_size": 256,
        "attention_hidden_size": 512,
        "attention_head_dim": 256,
    },
}

# Settings under which a model has other matrices.
VARIANTS = {
    "bailing_hybrid": [LOW_RANK_QUERY],
    "blip-2": [TEXT_T5],
    "cohere2_moe": [{"num_shared_experts": 1}],
    "convbert": [NARROW_EMBEDDING],
    "deberta": [{"legacy": False, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]}],
    "deberta-v2": [{"legacy": False, "relative_attention": True, "pos_att_type": ["c2p", "p2c"]}],
    "deepseek_v2": [FULL_QUERY],
    "deepseek_v3": [FULL_QUERY],
    "dinov2": [{"use_swiglu_ffn": True}],
    "dinov3_vit": [{"use_gated_mlp": True}],
    "electra": [NARROW_EMBEDDING],
    "gemma4": [text(GEMMA_EXPERTS | {"enable_moe_block": True})],
    "gemma4_text": [GEMMA_EXPERTS | {"enable_moe_block": True}],
    "granitemoehybrid": [{"num_local_experts": 0}],
    "idefics": [{"use_resampler": True}],
    "instructblip": [TEXT_T5],
    "internvl": [TEXT_MOE],
    "kimi_linear": [LOW_RANK_QUERY],
    "longt5": [GATED_T5 | {"encoder_attention_type": "transient-global"}],
    "minimax_m3_vl": [text(layers("full_attention", "indexed_attention"))],
    "minimax_m3_vl_text": [layers("full_attention", "indexed_attention")],
    "nemo_speechlm": [text(LATENT_EXPERTS)],
    "nemotron_h": [LATENT_EXPERTS],
    "nemotron_h_omni": [text(LATENT_EXPERTS)],
    "opt": [{"word_embed_proj_dim": 128}],
    "qwen4_moe": [text({"ple_layer_ids": [1], "eos_token_id": 1})],
    "qwen4_moe_text": [{"ple_layer_ids": [1], "eos_token_id": 1}],
    "roformer": [NARROW_EMBEDDING],
    "sarvam_mla": [LOW_RANK_QUERY],
    "t5": [GATED_T5],
    "udop": [GATED_T5],
    "zamba2": [{"use_shared_attention_adapter": True}],
}

# Published checkpoints hold these as [experts, in, out], which is all that vLLM reads.
TRANSPOSED = {"qwen3_vl_moe": r"mlp\.experts\."}

# Linear layers whose weight, or its dtype, the model's code reads. In FP8 that goes wrong on paths
# that a sample input need not take.
READ_DIRECTLY = {
    "wavlm": r"attention\.(q|k|v|out)_proj",
    "detr|conditional_detr|maskformer": r"bbox_attention",
    "reformer": r"self_attention\.(query_key|value)",
    "deberta": r"in_proj",
    "wav2vec2.*|unispeech.*": r"project_q",
    "granite_speech5.*": r"input_linear",
    "sam3.*": r"proj1",
    "nllb-moe|seamless_m4t.*": r"\.fc2",
    "longt5|switch_transformers|pix2struct.*|kosmos-2.5": r"\.wo\.",
    "gemma3n.*": r"altup",
    "ergo.*": r"o_proj",
    "inkling2_loop.*": r"down_proj",
}
