"""Remakes goldens.json and goldens.bin, which pin the C++ reference to PyTorch, torchao and
compressed-tensors.

    pip install -r tests/goldens/requirements.txt && python tests/goldens/make_goldens.py

goldens.json is {"version": 1, "digests": {...}, "cases": [...]}. A case has an "operator", its
"options" (a missing one has its default) and its "tensors", by their C names. A tensor is [dtype,
shape, offset]: its elements lie at that offset in goldens.bin, row-major and little-endian. One
that is updated in place is also in "before". Some cases also have "yardsticks": another library's
results, which need only be close. A digest stands for a result that is too large to keep.
"""

import itertools
import json
import math
from pathlib import Path

import formulas
import producer_goldens
import small_block_goldens
import static_goldens
import torch
from samples import FLOATS, all_values, awkward_rows, noise

VERSION = 1
DTYPE_NAMES = {
    dtype: name for name, dtype in (FLOATS | formulas.TORCH_DTYPE | {"int32": torch.int32}).items()
} | {torch.float8_e8m0fnu: "e8m0", torch.float4_e2m1fn_x2: "e2m1x2"}
RULES = ("divide", "multiply", "pow2")
FP8 = ("e4m3", "e5m2")
ALL_CODES = torch.arange(256, dtype=torch.uint8)
EXTREMES = torch.tensor([0.0, 1e-45, 1e-38, 500.0, 1e5, 3.4e38, math.inf, math.nan])


class Goldens:
    def __init__(self):
        self.cases = []
        self.digests = {}
        self.data = bytearray()

    def add(self, operator, options, yardsticks=None, before=None, **tensors):
        case = {"operator": operator, "options": options}
        for key, named in (("tensors", tensors), ("before", before), ("yardsticks", yardsticks)):
            if named:
                case[key] = {name: self._store(tensor) for name, tensor in named.items()}
        self.cases.append(case)

    def _store(self, tensor):
        """Takes (tensor, dtype) where PyTorch's dtype does not tell halquant's."""
        tensor, dtype = tensor if isinstance(tensor, tuple) else (tensor, DTYPE_NAMES[tensor.dtype])
        raw = (
            bytes(tensor.flatten().contiguous().view(torch.uint8).numpy())
            if tensor.numel()
            else b""
        )
        if raw not in self.data:  # many cases share an input, or their codes
            self.data += raw
        return [dtype, list(tensor.shape), self.data.find(raw)]

    def write(self, folder):
        lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in self.cases)
        head = f'"version":{VERSION},"digests":{json.dumps(self.digests)}'
        (folder / "goldens.json").write_text(f'{{{head},"cases":[\n{lines}\n]}}\n')
        (folder / "goldens.bin").write_bytes(self.data)


def around_ties(values, every=1):
    """Each midpoint of neighbouring values and the floats beside it, the extremes, both signs."""
    values = values[values.isfinite()].abs().double().unique()
    values = torch.cat([values, 2 * values[-1:] - values[-2:-1]])
    ties = ((values[:-1] + values[1:]) / 2).float()
    ties = torch.cat([ties[:-1:every], ties[-1:]])
    points = torch.cat([ties, ties.nextafter(ties * 0), ties.nextafter(ties * 2), EXTREMES])
    return torch.cat([points, -points])


def add_codecs(goldens):
    for format, code_dtype in formulas.TORCH_DTYPE.items():
        x = around_ties(formulas.decode(ALL_CODES, format))
        goldens.add("encode", {}, x=x, codes=formulas.encode(x, format))
        for dtype in (torch.float16, torch.bfloat16):
            # Between two changes of code, a monotonic encoder has no choice.
            x = all_values(dtype)
            codes = formulas.encode(x, format).view(torch.uint8)
            x = x[(codes != codes.roll(1)) | (codes != codes.roll(-1))]
            goldens.add("encode", {}, x=x, codes=formulas.encode(x, format))
        add_dequantize(goldens, ALL_CODES.view(code_dtype)[None], torch.ones(1), "row", "f32")

    for name in ("f16", "bf16"):
        scales = around_ties(all_values(FLOATS[name]).float(), every=127)
        add_dequantize(goldens, torch.ones(len(scales), 1, dtype=torch.int8), scales, "row", name)


def add_dequantize(goldens, codes, scales, block, dtype):
    y = formulas.dequantize(codes, scales, block, FLOATS[dtype], format=DTYPE_NAMES[codes.dtype])
    goldens.add("dequantize", {"block": block}, codes=codes, scales=scales, y=y)


def add_quantize(goldens, x, **options):
    codes, scales = formulas.quantize(x, **options)
    goldens.add("quantize", options, x=x, codes=codes, scales=scales)
    return codes, scales


def add_rows(goldens):
    for dtype in FLOATS.values():
        x = awkward_rows(dtype, 24)
        for format, rule in itertools.product(formulas.LARGEST, RULES):
            add_quantize(goldens, x, format=format, rule=rule)
        for rule in RULES:
            add_quantize(goldens, x, rule=rule, amax_floor=0.3, scale_max=4.7)
        scales, codes = formulas.fp8_quant(x)
        goldens.add("fp8_quant", {}, x=x, scales=scales, codes=codes)
    add_quantize(goldens, noise(3, 0), amax_floor=2.0)
    for format, dtype in itertools.product(formulas.LARGEST, FLOATS):
        codes, scales = add_quantize(goldens, awkward_rows(FLOATS[dtype], 9), format=format)
        add_dequantize(goldens, codes, scales, "row", dtype)


def add_blocks(goldens):
    for block in ((1, 128), (128, 128)):
        for format, rule in itertools.product(FP8, RULES):
            x = awkward_rows(torch.float32, 131)[:, None]
            add_quantize(goldens, x, format=format, block=block, rule=rule)
        for shape in ((2, 130, 3), (2, 3, 130)):
            codes, scales = add_quantize(goldens, noise(*shape).half(), block=block)
            add_dequantize(goldens, codes, scales, block, "bf16")
    add_quantize(goldens, noise(130, 131).bfloat16(), block=(128, 128))
    words = ALL_CODES[[0, 1, 100, 127, 128, 200, 254, 255]].view(torch.int32)[None]
    codes = formulas.encode(noise(1, 900), "e5m2")
    add_dequantize(goldens, codes, words, (1, 128), "f32")


def add_blockwise(goldens):
    def add(x, **options):
        names = ["codes", "scales", "codes_t", "scales_t"]
        names = names[2:] if options.get("return_transpose_only") else names
        outputs = dict(zip(names, formulas.fp8_quant_blockwise(x, **options), strict=False))
        goldens.add("fp8_quant_blockwise", options, x=x, **outputs)

    x = noise(5, 515).bfloat16()
    flags = ("output_scale_transpose", "using_pow2_scale", "using_ue8m0_scale")
    for method in ("1x128", "128x128"):
        for values in itertools.product((False, True), repeat=len(flags)):
            chosen = dict(zip(flags, values, strict=True))
            add(x, quant_method=method, input_transpose=True, **chosen)
    add(x)
    add(x, input_transpose=True, return_transpose_only=True, output_type="e5m2", epsilon=6.0)
    add(awkward_rows(torch.float32, 131), using_ue8m0_scale=True)
    add(noise(0, 0), input_transpose=True)


def main():
    goldens = Goldens()
    dynamic = (add_codecs, add_rows, add_blocks, add_blockwise)
    for add in (*dynamic, *static_goldens.ALL, *small_block_goldens.ALL, *producer_goldens.ALL):
        add(goldens)
    goldens.write(Path(__file__).parent)


if __name__ == "__main__":
    main()
