"""`quantize_rms_norm` updates its residual in place, however it is called, or else refuses."""

import numpy as np
import pytest
import torch
from support import Recorder, assert_same_bytes, to_numpy, to_torch
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import halquant

norm = halquant.quantize_rms_norm


def arguments(device="cpu", rows=6, columns=192):
    shapes = (rows, columns), (columns,), (rows, columns)
    return [torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes]


def assert_updates(function, x, gamma, residual, **options):
    h = (x + residual).detach()
    assert_same_bytes(tuple(function(x, gamma, residual, **options)), norm(h, gamma, **options))
    assert_same_bytes(residual, h)


def test_a_view_with_gaps_between_its_rows(device):
    x, gamma, _ = arguments(device)
    buffer = torch.randn(6, 500, dtype=x.dtype, device=device)
    expected = buffer.clone()
    expected[:, 7:199] += x
    assert_updates(norm, x, gamma, buffer[:, 7:199])
    assert_same_bytes(buffer, expected)


def test_an_array():
    x, gamma, residual = arguments()
    expected = *norm(x + residual, gamma), x + residual
    array = to_numpy(residual.flip(0))[::-1]
    results = *norm(to_numpy(x), to_numpy(gamma), array), array.copy()
    assert_same_bytes(tuple(map(to_torch, results)), expected)


def test_autograd_notices():
    x, gamma, residual = arguments()
    loss = (torch.ones_like(x, requires_grad=True) * residual).sum()
    norm(x, gamma, residual)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_inputs_may_require_grad_and_so_may_the_residual_under_no_grad():
    x, gamma, residual = arguments()
    assert_updates(norm, x.requires_grad_(), gamma.requires_grad_(), residual)
    with Recorder():
        results = norm(x, gamma, residual, return_norm=True)
    assert not any(tensor.requires_grad for tensor in (*results, residual))
    with torch.no_grad():
        assert_updates(norm, x, gamma, residual.requires_grad_())
    with torch.inference_mode():
        assert_updates(norm, *arguments())


def through_the_dispatcher(*arguments, **options):
    with Recorder():
        return norm(*arguments, **options)


REFUSALS = {
    "residual requires grad; halquant.quantize_rms_norm writes it in place": lambda r: {
        "residual": r.requires_grad_()
    },
    "residual requires grad": lambda r: {"residual": r.requires_grad_().clone()},
    "residual has stride 6 in its last dimension": lambda r: {"residual": r.t().contiguous().t()},
    "must not overlap itself": lambda r: {"residual": r[:1].expand_as(r)},
    "residual has dtype f32": lambda r: {"residual": r.float()},
    "residual has shape": lambda r: {"residual": r[:5]},
    "residual overlaps x": lambda r: {"x": r},
    "gamma has shape": lambda r: {"gamma": torch.ones_like(r[:1])},
    "epsilon is -1": lambda r: {"epsilon": -1},
    "gamma_offset is inf": lambda r: {"gamma_offset": float("inf")},
    "global_scale is missing": lambda r: {"format": "nvfp4"},
    "scales has shape": lambda r: {"format": "e5m2", "out": halquant.quantize(r, "e5m2", (1, 128))},
    "out must be None or three arrays": lambda r: {
        "return_norm": True,
        "out": halquant.quantize(r),
    },
    "overlaps residual": lambda r: {"return_norm": True, "out": (*halquant.quantize(r), r)},
}


@pytest.mark.parametrize("message", REFUSALS)
@pytest.mark.parametrize("function", [norm, through_the_dispatcher], ids=["direct", "dispatched"])
def test_a_refusal_leaves_it_untouched(message, function, device):
    call = dict(zip(["x", "gamma", "residual"], arguments(device), strict=True))
    call |= REFUSALS[message](call["residual"])
    before, version = call["residual"].detach().clone(), call["residual"]._version
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        function(**call)
    assert_same_bytes(call["residual"], before)
    assert call["residual"]._version == version


def test_it_may_share_no_memory_with_an_input():
    x, gamma, residual = arguments()
    for inputs in [(residual[:], gamma), (x, residual[2])]:
        with pytest.raises(ValueError, match="overlaps"):
            norm(*inputs, residual)


def test_but_the_operator_of_a_graph_copies_that_input():
    _, gamma, residual = arguments()
    assert_updates(through_the_dispatcher, residual[:], gamma, residual)


@pytest.mark.parametrize(
    ("message", "residual"),
    [
        ("residual is read-only", np.broadcast_to(np.zeros(4, "f4"), 4)),
        ("residual is a byte-swapped", np.zeros(4, ">f4")),
        ("residual has stride -1", np.zeros(4, "f4")[::-1]),
        ("must be aligned", np.zeros(17, "u1")[1:].view("f4")),
        ("residual has type .*Tensor", torch.zeros(4)),
    ],
)
def test_an_array_is_never_copied(message, residual):
    with pytest.raises((TypeError, ValueError), match=message):
        norm(np.ones(4, "f4"), np.ones(4, "f4"), residual)
    assert not residual.any()


def test_no_transform_calls_its_derivative_zero():
    x, gamma, residual = arguments()
    before = residual.clone()
    with pytest.raises(NotImplementedError, match="quantize_rms_norm has no derivative"):
        torch.func.grad(lambda x: norm(x, gamma, residual)[1].sum())(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="has no derivative"):
        norm(forward_ad.make_dual(x, x.clone()), gamma, residual)
    assert_same_bytes(residual, before)


def test_without_values():
    real = arguments()
    expected = [(one.shape, one.stride(), one.dtype) for one in norm(*real, return_norm=True)]
    with FakeTensorMode() as mode:
        fakes = [mode.from_tensor(one) for one in real]
    for x, gamma, residual in (fakes, [one.to("meta") for one in real]):
        results = norm(x, gamma, residual, return_norm=True)
        assert [(one.shape, one.stride(), one.dtype) for one in results] == expected
        with pytest.raises(ValueError, match=r"residual has shape \[5, 192\]"):
            norm(x, gamma, residual[:5])
        with pytest.raises(TypeError, match="residual has dtype f32"):
            norm(x, gamma, residual.float())


@pytest.mark.parametrize("gammas", [None, 0], ids=["one call", "a call a sample"])
def test_vmap(gammas, device):
    x, residual = torch.randn(2, 3, 5, 64, device=device)
    gamma = x[0, :3] if gammas == 0 else x[0, 0]
    h = x + residual
    expected = torch.vmap(norm, (0, gammas))(h, gamma, return_norm=True)
    assert_same_bytes(
        torch.vmap(norm, (0, gammas, 0))(x, gamma, residual, return_norm=True), expected
    )
    with pytest.raises(ValueError, match="residual is not batched"):
        torch.vmap(norm, (0, gammas, None))(x, gamma, residual[0])
    assert_same_bytes(residual, h)


def test_vmap_with_out_and_no_residual():
    x, gamma = torch.randn(3, 5, 64), torch.randn(64)
    out = norm(x * 2 + 1, gamma)
    torch.vmap(lambda x, *out: norm(x, gamma, out=out))(x, *out)
    assert_same_bytes(out, norm(x, gamma))


def test_one_graph_serves_every_shape(device):
    compiled = torch.compile(norm, fullgraph=True, dynamic=True)
    for attempt, shape in enumerate([(518, 672), (645, 1120)]):
        with torch.compiler.set_stance("fail_on_recompile" if attempt else "default"):
            assert_updates(compiled, *arguments(device, *shape), return_norm=True)


def test_inductor_makes_no_copy(device):
    def twice(x, gamma, residual):
        *_, y = norm(x, gamma, residual, return_norm=True)
        return norm(y, gamma, residual)

    x, gamma, residual = arguments(device)
    eager = residual.clone()
    compiled = torch.compile(twice, fullgraph=True)
    results, [code] = run_and_get_code(compiled, x, gamma, residual)
    assert_same_bytes((*results, residual), (*twice(x, gamma, eager), eager))
    call = code[code.index("def call(") : code.index("return (", code.index("def call("))]
    assert call.count("= torch.ops.halquant.quantize_add_rms_norm") == 2
    assert not [word for word in ("empty_strided", "_fused_", "copy_(") if word in call]


def starts_as_a_copy(x, gamma, _residual):
    x = x * 2
    residual = x.clone()
    return *norm(x, gamma, residual), residual


def is_read_before_and_after(x, gamma, residual):
    old = residual.clone()
    return *norm(x, gamma, residual[:, :]), old, residual * 2


def writes_all_its_outputs(x, gamma, residual):
    x = x * 2
    out = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x), dtype=torch.float32), x.clone()
    return norm(x, gamma, residual, format="int8", return_norm=True, out=out)


@pytest.mark.parametrize(
    "function", [starts_as_a_copy, is_read_before_and_after, writes_all_its_outputs]
)
def test_between_generated_kernels(function, device):
    x, gamma, residual = arguments(device)
    eager = residual.clone()
    results = torch.compile(function, fullgraph=True)(x, gamma, residual)
    assert_same_bytes((*results, residual), (*function(x, gamma, eager), eager))


def test_a_compiled_call_refuses_too(device):
    x, gamma, residual = arguments(device)
    residual = residual.t().contiguous().t()
    before = residual.clone()
    with pytest.raises(ValueError, match="residual has stride 6"):
        torch.compile(norm, fullgraph=True)(x, gamma, residual)
    assert_same_bytes(residual, before)


class Norm(torch.nn.Module):
    def forward(self, x, gamma, residual):
        return norm(x, gamma, residual)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict, tmp_path):
    rows = {0: torch.export.Dim("rows")}
    shapes = rows, None, rows
    program = torch.export.export(Norm(), tuple(arguments()), dynamic_shapes=shapes, strict=strict)
    for one in (program, program.run_decompositions({})):
        torch.export.save(one, tmp_path / "saved.pt2")
        assert_updates(torch.export.load(tmp_path / "saved.pt2").module(), *arguments(rows=139))
