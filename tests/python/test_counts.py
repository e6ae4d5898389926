"""With `counts`, the rows in use get their usual bytes, and nothing else is written."""

import formulas
import pytest
import torch
from support import assert_same_bytes, bits, to_numpy

import halquant

COUNTS = [3, 0, 99, -1, 5]
ROWS = 5
UNTOUCHED = 0x55


def rms_norm(x, **options):
    return halquant.quantize_rms_norm(x, x.new_full(x.shape[-1:], 1.5), **options)


every_quantizer = pytest.mark.parametrize(
    "quantizer", [halquant.quantize, rms_norm, halquant.quantize_swiglu], ids=lambda f: f.__name__
)


def experts(device="cpu"):
    x = torch.randn(len(COUNTS), ROWS, 512, dtype=torch.bfloat16, device=device)
    return x, torch.tensor(COUNTS, dtype=torch.int32, device=device)


def in_use(counts, rows=ROWS):
    return torch.arange(rows) < counts.cpu().clamp(max=ROWS)[:, None]


def rows_in_use(results, counts):
    return tuple(bits(result)[in_use(counts)] for result in results)


def marked(tensor):
    marks = torch.full([tensor.nbytes], UNTOUCHED, dtype=torch.uint8, device=tensor.device)
    return marks.view(tensor.dtype).view(tensor.shape)


@every_quantizer
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"format": "int8"},
        {"format": "e5m2", "block": (1, 128)},
        {"block": (1, 128), "scale_layout": "scaled_mm"},
        {"format": "int4", "block": (1, 32)},
        {"format": "mxfp4"},
        {"format": "mxfp8", "scale_layout": "swizzled"},
    ],
    ids=str,
)
def test_only_the_rows_in_use_are_written(quantizer, options, device):
    x, counts = experts(device)
    whole = quantizer(x, **options)
    out = tuple(map(marked, whole))
    quantizer(x, counts=counts, out=out, **options)
    new = quantizer(x, counts=counts, **options)
    for n, results in enumerate(zip(whole, out, new, strict=True)):
        expected, written, allocated = map(bits, results)
        if n == 1 and options.get("scale_layout") == "swizzled":
            expected, written, allocated = map(formulas.unswizzle, (expected, written, allocated))
        used = in_use(counts, expected.shape[1])
        assert_same_bytes((written[used], allocated[used]), (expected[used], expected[used]))
        assert written[~used].view(torch.uint8).eq(UNTOUCHED).all()


@pytest.mark.parametrize("format", ["e4m3", "mxfp4"], ids=["one kernel", "two"])
def test_so_it_is_with_the_residual_and_the_norm(format, device):
    (x, counts), (residual, _) = experts(device), experts(device)
    used, options = in_use(counts).to(device)[..., None], {"format": format, "return_norm": True}
    h = torch.where(used, x + residual, residual)
    whole = rms_norm(h, **options)
    out = rms_norm(x, residual=residual, counts=counts, out=list(map(marked, whole)), **options)
    assert_same_bytes((residual, out[2]), (h, torch.where(used, whole[2], marked(h))))


def test_arrays():
    x, counts = experts()
    strided = counts.repeat_interleave(2).numpy()[::2]
    results = halquant.quantize_swiglu(to_numpy(x), format="int8", counts=strided)
    expected = halquant.quantize_swiglu(x, format="int8")
    assert_same_bytes(
        rows_in_use(map(torch.from_numpy, results), counts), rows_in_use(expected, counts)
    )


@every_quantizer
def test_one_graph_serves_all_counts(quantizer, device):
    compiled = torch.compile(quantizer, fullgraph=True, backend="aot_eager")
    x, counts = experts(device)
    for attempt, given in enumerate([counts, counts.flip(0)]):
        out, expected = (tuple(map(marked, quantizer(x))) for _ in range(2))
        with torch.compiler.set_stance("fail_on_recompile" if attempt else "default"):
            compiled(x, counts=given, out=out)
        assert_same_bytes(out, quantizer(x, counts=given, out=expected))


@every_quantizer
@pytest.mark.parametrize("dims", [(0, 0), (0, None), (None, 0)], ids=str)
def test_vmap(quantizer, dims):
    x, counts = experts()
    batches = torch.stack([x, -x]), torch.stack([counts, counts.flip(0)])
    given = [batch if dim == 0 else batch[1] for batch, dim in zip(batches, dims, strict=True)]
    results = torch.vmap(lambda x, counts: quantizer(x, counts=counts), dims)(*given)
    last = [result[1] for result in results]
    assert_same_bytes(*(rows_in_use(one, counts.flip(0)) for one in (last, quantizer(-x))))


@every_quantizer
@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_refusals(quantizer, where):
    x, counts = experts(where)
    assert quantizer(x, counts=counts)[1].shape == x.shape[:2]
    with pytest.raises(TypeError, match=r"counts has dtype (torch\.)?int64"):
        quantizer(x, counts=counts.long())
    with pytest.raises(ValueError, match=r"counts has shape \[4\]; it must be \[5\]"):
        quantizer(x, counts=counts[1:])
    with pytest.raises(ValueError, match="rank"):
        quantizer(x[0], counts=counts)
    for options in [{"block": "tensor"}, {"block": (128, 128)}, {"scale": counts[:1].float()}]:
        with pytest.raises(ValueError, match="counts"):
            quantizer(x, counts=counts, **options)
