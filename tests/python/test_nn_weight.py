"""Whoever reads a swapped layer's weight gets the rounded one, and no write to it is lost."""

import copy
import io

import pytest
import torch
from nn_support import as_if_trained, every_scheme, learned, same
from torch import nn
from torch.nn.utils import parametrizations, prune

from halquant.nn import PerChannel, PerGroup, QATLinear, swap_linears, unswap_linears


@pytest.fixture
def layer(device):
    return as_if_trained(QATLinear(32, 8, device=device, scheme=PerGroup(3, group_size=16)))


def test_reads_are_rounded(layer):
    rounded = layer.quantized_weight()
    assert not torch.equal(rounded, layer.float_weight())
    file = io.BytesIO()
    torch.save(layer.weight, file)
    reads = [
        layer.weight,
        layer.weight.data,
        layer.weight.detach().clone(),
        layer.weight.T.T,
        torch.cat(layer.weight.chunk(2)),
        torch.tensor(layer.weight.tolist()),
        torch.from_numpy(layer.weight.detach().cpu().numpy()),
        copy.deepcopy(layer.weight),
        torch.load(io.BytesIO(file.getvalue())),
        torch.empty_like(rounded).copy_(layer.weight),
        torch.compile(layer, backend="eager").weight,
        torch.compile(lambda: layer.weight * 1, backend="eager", fullgraph=True)(),
    ]
    for index, read in enumerate(reads):
        assert torch.equal(read.cpu(), rounded.cpu()), index


def test_the_parameter_keeps_its_name(layer):
    parameter = layer.float_weight()
    assert type(parameter) is nn.Parameter
    assert layer.get_parameter("weight") is dict(layer.named_parameters())["weight"] is parameter
    same(layer.state_dict()["weight"], parameter)


class Doubled(torch.autograd.Function):
    """Like a fused kernel, its inputs go to autograd without `__torch_function__`."""

    @staticmethod
    def forward(ctx, weight):
        return weight * 2

    @staticmethod
    def backward(ctx, g):
        return g * 2


def doubled(weight):
    return weight * 2


@pytest.mark.parametrize(
    "use", [doubled, Doubled.apply, torch.compile(doubled, backend="aot_eager", fullgraph=True)]
)
def test_a_readers_gradient_arrives(layer, use):
    parameters = [layer.float_weight(), *learned(layer)]
    expected = torch.autograd.grad((layer.quantized_weight() * 2).square().sum(), parameters)
    use(layer.weight).square().sum().backward()
    same((layer.weight.grad, layer.scale.grad, layer.offset.grad), expected)
    loss = use(layer.weight).square().sum()
    same(torch.autograd.grad(loss, [layer.weight, layer.scale, layer.offset]), expected)


@every_scheme
def test_the_fast_path_of_a_transformer_layer_is_rounded(scheme, device):
    model = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, device=device).eval()
    x = torch.randn(2, 5, 32, device=device)
    with torch.no_grad():
        unrounded = model(x)
        assert swap_linears(model, scheme) == ["linear1", "linear2"]
        rounded = model(x)
        unswap_linears(model)
        assert (rounded - model(x)).norm() < 0.02 * (rounded - unrounded).norm()


def assign_data(layer):
    layer.weight.data = torch.ones_like(layer.weight)


def add_to_data(layer):
    layer.weight.data += 1


def add_to_attribute(layer):
    layer.weight += 1


def set_items(layer):
    layer.weight.data[2:, 3] = 5


@pytest.mark.parametrize(
    "write",
    [
        assign_data,
        add_to_data,
        add_to_attribute,
        set_items,
        lambda layer: nn.init.zeros_(layer.weight),
        lambda layer: nn.init.kaiming_normal_(layer.weight),
        lambda layer: nn.init.orthogonal_(layer.weight),
        lambda layer: nn.init.trunc_normal_(layer.weight),
        lambda layer: layer.weight.copy_(torch.randn(8, 32)),
        lambda layer: layer.weight.detach().mul_(3).add_(1),
        lambda layer: layer.weight.T[1].zero_(),
        lambda layer: layer.weight.chunk(2)[1].fill_(2),
        lambda layer: torch.add(layer.bias.new_ones(8, 32), 1, out=layer.weight),
        lambda layer: torch._foreach_mul_([layer.bias, layer.weight], 2),
    ],
)
def test_a_write_reaches_the_float_weight(layer, write):
    plain = nn.Linear(32, 8, device=layer.bias.device)
    plain.load_state_dict(layer.state_dict(), strict=False)
    parameter = layer.float_weight()
    for one in (layer, plain):
        torch.manual_seed(1)
        with torch.no_grad():
            write(one)
    assert layer.float_weight() is parameter
    same(parameter, plain.weight)


def test_a_write_to_a_copy_does_not(layer):
    before = layer.float_weight().clone()
    for other in (layer.weight.clone(), layer.weight.double(), layer.weight[[0, 1]]):
        other.detach().zero_()
    same(layer.float_weight(), before)


def test_scales_and_offsets_can_be_set(layer):
    offset = layer.offset.clone()
    layer.scale = nn.Parameter(torch.ones_like(offset))
    layer.scale.data /= 4
    same((layer.scale, layer.offset), (torch.full_like(offset, 0.25), offset))
    with torch.no_grad():
        layer.offset *= 0
    assert set((layer.weight.abs() * 8).unique().tolist()) == {1.0}


def test_freezing_through_the_attributes(layer):
    layer.weight.requires_grad = False
    layer.scale.requires_grad_(False)
    trained = [name for name, parameter in layer.named_parameters() if parameter.requires_grad]
    assert trained == ["bias", "quantizer.relative_offset"]
    assert not layer.weight.requires_grad


def test_an_optimizer_that_is_given_the_attributes_trains_the_parameters(layer):
    twin, x = copy.deepcopy(layer), torch.randn(4, 32, device=layer.bias.device)
    attributes = [layer.weight, layer.bias, layer.scale, layer.offset]
    for one, parameters in ((layer, attributes), (twin, twin.parameters())):
        optimizer = torch.optim.SGD(parameters, 0.01, momentum=0.9, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            one(x).square().sum().backward()
            optimizer.step()
    same(layer.state_dict(), twin.state_dict())


def test_tying_after_the_swap_ties_the_parameter(layer):
    embedding, other = nn.Embedding(8, 32), QATLinear(32, 8, scheme=PerChannel())
    embedding.weight = other.weight = layer.weight
    assert embedding.weight is other.float_weight() is layer.float_weight()


def test_a_tensor_in_the_place_of_the_parameter_is_rounded(layer):
    """This is how DataParallel and FSDP1 give a layer its weight."""
    x = torch.randn(32, device=layer.bias.device)
    expected, lent = layer(x), layer.float_weight() * 1
    for _ in range(2):
        del layer.weight
        assert not hasattr(layer, "weight")
        layer.weight = lent
        same((layer(x), nn.functional.linear(x, layer.weight, layer.bias)), (expected, expected))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_replica_of_data_parallel_is_rounded():
    layer, x = QATLinear(32, 8, device="cuda", scheme=PerChannel(3)), torch.randn(32).cuda()
    [replica] = nn.parallel.replicate(layer, [0])
    same(replica(x), layer(x))


def test_a_weight_of_another_shape_is_refused(layer):
    layer.weight = nn.Parameter(torch.ones(16, 16))
    with pytest.raises(ValueError, match="resize it before the swap"):
        layer(torch.ones(16))


@pytest.mark.parametrize(
    "change", [parametrizations.weight_norm, lambda layer: prune.identity(layer, "weight")]
)
def test_nothing_takes_the_rounding_away(layer, change):
    with pytest.raises(TypeError, match="cannot also be pruned or parametrized"):
        change(layer)
