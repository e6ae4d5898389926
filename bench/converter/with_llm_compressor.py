"""The same conversion by llm-compressor: `with_llm_compressor.py SCHEME IN OUT`.

Once its imports are done it prints the time and its CPU time, so that those can be left out.
"""

import sys
import time
from importlib import import_module

PRESETS = {
    "fp8-block": "FP8_BLOCK",
    "fp8-row": "FP8_DYNAMIC",
    "int8": "W8A8",
    "int4": "W4A16",
    "nvfp4": "NVFP4A16",
    "mxfp4": "MXFP4A16",
    "mxfp8": "MXFP8",
}

if __name__ == "__main__":
    scheme, source, output = sys.argv[1:]
    convert = import_module("llmcompressor").model_free_ptq  # It has an environment of its own.
    print("ready", time.monotonic(), time.process_time(), flush=True)
    kept = ["lm_head", "model.embed_tokens"]
    convert(source, output, PRESETS[scheme], ignore=kept, device="cpu")
