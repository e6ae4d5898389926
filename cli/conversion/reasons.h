// Why a tensor stays as it is.
#pragma once

namespace cli {

struct Reason {
  const char* id;  // for JSON: never change one
  const char* text;
};

namespace kept {
inline constexpr Reason kNotAMatrix{"not_a_matrix", "not a weight matrix"};
inline constexpr Reason kDtype{"dtype", "not f32, f16 or bf16"};
inline constexpr Reason kEmpty{"empty", "empty"};
inline constexpr Reason kEmbedding{"embedding", "embedding"};
inline constexpr Reason kOutputHead{"output_head", "output head"};
inline constexpr Reason kNorm{"norm", "norm"};
inline constexpr Reason kRouter{"router", "router gate"};
inline constexpr Reason kTower{"tower", "vision or audio tower"};
inline constexpr Reason kConv1d{"conv1d", "Conv1D layer"};
inline constexpr Reason kRequested{"requested", "named by --skip"};
inline constexpr Reason kRagged{"ragged", "ragged (a side is not whole blocks)"};
inline constexpr Reason kRaggedParts{"ragged", "ragged (a loader cuts it inside a block)"};
inline constexpr Reason kTooWide{"too_wide", "more than 4,194,304 values to a scale"};
inline constexpr Reason kStacked{"fused_layout",
                                 "stacked experts, which a loader needs as they are"};
inline constexpr Reason kFusedLayout{"fused_layout", "unknown fused layout"};
inline constexpr Reason kLoaderKeeps{"loader_keeps", "a loader does not read it quantized"};
inline constexpr Reason kFusedWithKept{"fused_with_kept", "a loader fuses it with a kept layer"};
inline constexpr Reason kNotInFamily{"not_in_family", "not known in this family"};
inline constexpr Reason kSideFile{"side_file", "outside the model's shards"};
// With such a matrix transformers misreads block FP8, whatever is kept.
inline constexpr Reason kRefused{"refused", "refused"};
}  // namespace kept

}  // namespace cli
