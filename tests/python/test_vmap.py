"""Under `torch.vmap`, each sample of every function gets the bytes of a call of its own."""

import itertools

import pytest
import torch
from cases import every_case
from support import Recorder, as_tuple, assert_same_bytes, bits

import halquant

# PyTorch's fallback warns.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


def stacked(tensors, dim):
    return torch.stack([bits(one).to(one.device) for one in tensors], dim).view(tensors[0].dtype)


@every_case
def test_any_arguments_may_be_batched(case, device):
    samples = [case.arguments(device, rows=5) for _ in range(3)]
    places = [n for n, value in enumerate(samples[0]) if torch.is_tensor(value)]
    for chosen, dim in itertools.product([places, *([n] for n in places)], [0, -1]):

        def function(*tensors, chosen=chosen):
            given = dict(zip(chosen, tensors, strict=True))
            return as_tuple(case(*(given.get(n, value) for n, value in enumerate(samples[0]))))

        batches = [stacked([sample[n] for sample in samples], dim) for n in chosen]
        each = [function(*(sample[n] for n in chosen)) for sample in samples]
        expected = tuple(stacked(results, 0) for results in zip(*each, strict=True))
        assert_same_bytes(torch.vmap(function, dim)(*batches), expected)


@every_case
@pytest.mark.parametrize("sizes", [(0,), (2, 3)], ids=["empty", "nested"])
def test_other_batches(case, sizes):
    first, *others = case.arguments()
    function = lambda first: case(first, *others)  # noqa: E731
    expected = tuple(one.expand(*sizes, *one.shape) for one in as_tuple(function(first)))
    for _ in sizes:
        function = torch.vmap(function)
    assert_same_bytes(function(first.expand(*sizes, *first.shape)), expected)


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_the_axis_is_that_of_a_sample(axis):
    x, scale, zero_point = torch.randn(3, 3, 3), torch.rand(3) + 0.1, torch.zeros(3)

    def function(x):
        return halquant.fake_quantize_per_channel_affine(x, scale, zero_point, axis, -4, 3)

    assert_same_bytes(torch.vmap(function)(x), torch.stack([function(sample) for sample in x]))


def test_the_batch_is_no_dimension_of_a_sample():
    with pytest.raises(ValueError, match="x has rank 1; it must be from 2 to 8"):
        torch.vmap(halquant.quantize)(torch.ones(4, 8), block=(128, 128))
    x = torch.randn(2, *[1] * 7, 4)
    assert_same_bytes(
        tuple(one[1] for one in torch.vmap(halquant.quantize)(x)), halquant.quantize(x[1])
    )


@pytest.mark.parametrize(
    ("options", "shape", "calls"),
    [
        ({"format": "mxfp4", "scale_layout": "swizzled"}, (5, 64), 1),
        ({"format": "mxfp4", "scale_layout": "swizzled"}, (64,), 3),
        ({"format": "int4"}, (64,), 1),
        ({"scale": torch.tensor(0.3)}, (), 1),
        ({"block": "tensor"}, (5, 64), 3),
    ],
    ids=str,
)
def test_a_batch_is_one_call_unless_its_samples_would_mix(options, shape, calls):
    x = torch.randn(3, *shape)
    with Recorder() as recorder:
        results = torch.vmap(halquant.quantize)(x, **options)
    each = [halquant.quantize(sample, **options) for sample in x]
    assert_same_bytes(results, tuple(stacked(parts, 0) for parts in zip(*each, strict=True)))
    assert sum(operator.namespace == "halquant" for operator, _ in recorder.calls) == calls


def test_nested_batches_of_4_bit_vectors():
    x = torch.randn(2, 3, 64)
    nested = torch.vmap(torch.vmap(halquant.quantize))(x, format="mxfp4", scale_layout="swizzled")
    codes, scales = halquant.quantize(x[:, :, None], "mxfp4", scale_layout="swizzled")
    assert_same_bytes(nested, (codes[:, :, 0], scales))


def test_out():
    x = torch.randn(3, 4, 8)
    codes, scales = halquant.quantize(x * 3 + 1)
    function = lambda x, *out: halquant.quantize(x, out=out)  # noqa: E731
    torch.vmap(function)(x, codes, scales)
    assert_same_bytes((codes, scales), halquant.quantize(x))
    with pytest.raises(ValueError, match="scales is not batched"):
        torch.vmap(function, (0, 0, None))(x, codes, scales[0])
