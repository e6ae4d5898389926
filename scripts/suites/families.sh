#!/usr/bin/env bash
# The part of scripts/families that fits in CI: the usual models, and one of each kind that a
# loader treats in its own way. Arguments name other model types. Then vLLM loads QAT's exports.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/../setup.sh"

usual=(llama qwen2 qwen3 qwen3_moe qwen3_next mixtral deepseek_v3 phi3 gemma3 qwen2_5_vl t5)
renamed_by_vllm=(granitemoehybrid falcon_h1 zamba2 glm4v glm_ocr phimoe minicpm3 bert whisper)
kept_for_a_loader=(nomic_bert clip blip-2 mistral3 wavlm lfm2_moe switch_transformers nllb-moe)
stacked_experts=(gpt_oss llama4 qwen3_vl_moe)

(($# > 0)) || set -- "${usual[@]}" "${renamed_by_vllm[@]}" "${kept_for_a_loader[@]}" \
  "${stacked_experts[@]}"
"$root/scripts/families" "$@"

build_wheel
export HF_HUB_OFFLINE=1 PYTHONPATH="$root/tests/converter:$root/build/python/site"
exec python "$root/tests/converter/families/exports.py"
