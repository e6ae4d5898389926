"""Asks the converter, which is the one authority on it, what it would do with a model's layers."""

import glob
import json
import struct
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from halquant._command import PROGRAM
from halquant.nn._converter_schemes import ConverterScheme
from halquant.nn._stored import StoredModel

_DTYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


class RefusedError(ValueError):
    pass


def convert(folder: Path, *arguments: str | Path) -> Any:
    """Runs `halquant quantize`, and gives its report."""
    command = [PROGRAM, "quantize", folder, *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if not result.stdout:
        raise OSError(f"the converter ended with {result.returncode}: {result.stderr}")
    report = json.loads(result.stdout)
    if "error" in report:
        message = report["error"]["message"].replace(str(folder), "the model")
        raise (RefusedError if result.returncode == 4 else OSError)(message)
    return report


def _write_header(path: Path, tensors: dict[str, Tensor]) -> None:
    """A dry run reads no values, so they are a hole in the file."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        if tensor.dtype in _DTYPES:
            start, end = end, end + tensor.nbytes
            header[name] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape}
            header[name]["data_offsets"] = start, end
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


class Plan:
    """Attributes:
    flags: Those that make the converter do this.
    converted: By stored name, each tensor that it converts, with the model's names for it.
    joins: The model's names of the weights that share a global scale.
    """

    def __init__(
        self,
        model: StoredModel,
        scheme: ConverterScheme,
        family: str | None = None,
        within: Collection[str] | None = None,
    ) -> None:
        """With `within`, it converts none but those of the model's weights."""
        self.flags = ["--scheme", scheme.name]
        if scheme.group_size is not None:
            self.flags += ["--group-size", str(scheme.group_size)]
        if family is not None or not model.is_pretrained:
            self.flags += ["--family", family or "generic"]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            _write_header(folder / "model.safetensors", model.shapes())
            if model.is_pretrained:
                model.save_config(folder)
            else:
                (folder / "config.json").write_text("{}")
            self._ask(model, folder)
            if within is not None and (skips := self._outside(within)):
                self.flags += [word for name in skips for word in ("--skip", glob.escape(name))]
                self._ask(model, folder)

    def _ask(self, model: StoredModel, folder: Path) -> None:
        self.report = convert(folder, "--dry-run", *self.flags)
        tensors = [tensor for tensor in self.report["tensors"] if tensor["action"] == "converted"]
        self.converted = model.loaded_into([tensor["name"] for tensor in tensors])
        joins = defaultdict(set)
        for tensor in tensors:
            if tensor["global_scale_of"] is not None:
                joins[tensor["global_scale_of"]].update(self.converted[tensor["name"]])
        self.joins: list[set[str]] = [names for names in joins.values() if len(names) > 1]

    def _outside(self, within: Collection[str]) -> list[str]:
        """A layer's experts are kept together, so one name does for them all."""
        names = (
            k for k, own in self.converted.items() if not own or any(n not in within for n in own)
        )
        return sorted({"".join(name.partition(".experts.")[:2]).rstrip(".") for name in names})

    @property
    def weights(self) -> set[str]:
        return {name for names in self.converted.values() for name in names}
