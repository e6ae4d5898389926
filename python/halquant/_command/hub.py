"""Models that are named as on the Hugging Face hub."""

import os
import re

from halquant._command.failure import Failure, cause_of

# The weights again, in formats that nothing here reads.
OTHER_FORMATS = [
    *("pytorch_model*", "tf_model*", "flax_model*", "rust_model.ot", "consolidated*"),
    *("*.onnx", "*.onnx_data", "*.gguf", "*.tflite"),
    *("onnx/*", "openvino/*", "coreml/*", "metal/*", "original/*"),
]


def is_name(text: str) -> bool:
    """`owner/model`. A mistyped path to a folder that exists is not sent anywhere."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", text, re.ASCII)
    return match is not None and not text.endswith(".safetensors") and not os.path.lexists(match[1])


def local(text: str) -> str:
    """A path stays as it is. A name becomes that of its folder in the hub's cache."""
    if not is_name(text):
        return text
    from huggingface_hub import snapshot_download

    try:
        return str(snapshot_download(text, ignore_patterns=OTHER_FORMATS))
    except Exception as error:
        cause = cause_of(error)
        raise Failure(f"{text}: is no path here, and the hub does not give it: {cause}") from error
