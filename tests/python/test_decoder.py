"""The decoder of the examples, with tiny weights and with SmolLM2's."""

import re
from pathlib import Path

import decoder
import decoder_divergence
import decoder_time
import pytest
import torch
import transformers
from conftest import NEEDS_HOPPER
from decoder_time import Workload, next_tokens, three_decoders
from support import Recorder

TINY = decoder.Sizes(2, 256, 384, 4, 2, 64, 96, 1e-2, 50.0)
ON_CPU_AND_HOPPER = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=NEEDS_HOPPER)]
)


@pytest.fixture(autouse=True)
def _no_grad():
    with torch.no_grad():
        yield


def tiny_llama(**changes):
    config = transformers.LlamaConfig(
        num_hidden_layers=TINY.layers,
        hidden_size=TINY.width,
        intermediate_size=TINY.mlp_width,
        num_attention_heads=TINY.heads,
        num_key_value_heads=TINY.kv_heads,
        vocab_size=TINY.vocabulary,
        rms_norm_eps=TINY.epsilon,
        rope_parameters={"rope_type": "default", "rope_theta": TINY.rope_base},
        initializer_range=0.06,
        **changes,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.5, 1.5)
    return model


def error(values, expected):
    return ((values.float() - expected.float()).norm() / expected.float().norm()).item()


def stepwise_logits(model, tokens):
    """A prefill, and then the last three tokens one by one, in a cache that has room to spare."""
    batch, length = tokens.shape
    caches = model.new_caches(batch, 32)
    states = [model.prefill(tokens[:, :-3], caches)]
    for position in torch.arange(length - 3, length, device=tokens.device)[:, None]:
        states.append(model.decode(tokens[:, position], caches, position))
    return model.logits(torch.cat(states, 1))


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_the_logits_are_those_of_transformers(dtype, bound):
    model, tokens = tiny_llama().to(dtype), torch.randint(TINY.vocabulary, (3, 12))
    ours = decoder.from_transformers(model)
    assert ours.sizes == TINY
    assert error(stepwise_logits(ours, tokens), model(tokens).logits) < bound


def test_another_architecture_is_refused():
    with pytest.raises(ValueError, match="no biases"):
        decoder.from_transformers(tiny_llama(mlp_bias=True))


@ON_CPU_AND_HOPPER
@pytest.mark.parametrize("batch", [1, 3])
def test_fp8_stays_near_bf16(batch, device):
    bf16 = decoder.from_transformers(tiny_llama().to(device, torch.bfloat16))
    tokens = torch.randint(TINY.vocabulary, (batch, 12), device=device)
    exact, *rounded = (stepwise_logits(model, tokens) for model in three_decoders(bf16))
    for logits in rounded:
        assert 0.02 < error(logits, exact) < 0.2
        assert error(logits[:, -3:], exact[:, -3:]) < 0.2


def test_a_layer_quantizes_in_four_calls():
    fused = decoder.with_random_weights(TINY, "cpu").in_fp8()
    with Recorder() as recorder:
        fused.prefill(torch.ones(1, 4, dtype=torch.long), fused.new_caches(1, 4))
    ours = [one._opname for one, _ in recorder.calls if one.namespace == "halquant"]
    norm = "quantize_add_rms_norm"
    assert ours == [norm, "quantize", norm, "quantize_swiglu"] * TINY.layers


@NEEDS_HOPPER
def test_one_graph_generates_what_eager_steps_do():
    fused = decoder.from_transformers(tiny_llama().to("cuda", torch.bfloat16)).in_fp8()
    prompt = torch.randint(TINY.vocabulary, (1, 8), device="cuda")

    def generate(prepare):
        caches, position = fused.new_caches(1, 32), torch.tensor([8], device="cuda")
        tokens = next_tokens(fused, prompt, caches)
        step = prepare(lambda: next_tokens(fused, tokens, caches, position))
        generated = []
        for _ in range(16):
            generated.append(tokens.copy_(step()).item())
            position += 1
        return generated

    expected = generate(lambda step: step)
    assert len(set(expected)) > 1
    assert generate(decoder_time.captured) == expected


@ON_CPU_AND_HOPPER
def test_a_compiled_layer_serves_all_layers_and_steps(device):
    fused = decoder.from_transformers(tiny_llama().to(device, torch.bfloat16)).in_fp8()
    tokens = torch.randint(TINY.vocabulary, (1, 12), device=device)
    backend = "aot_eager" if device == "cpu" else "inductor"  # Its C++ takes too long.
    with torch._dynamo.config.patch(recompile_limit=2):  # One prefill and one step.
        compiled = stepwise_logits(fused.compiled(backend), tokens)
    assert error(compiled, stepwise_logits(fused, tokens)) < 0.1


def cells(table):
    return [line.strip("| ").split(" | ") for line in table.splitlines() if "---" not in line]


def table_on_the_page(heading):
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    return cells(re.search(rf"^\| {heading} \|.*\n(\|.*\n)+", page, re.M).group())


@ON_CPU_AND_HOPPER
def test_the_table_of_times(device, capsys, monkeypatch):
    monkeypatch.setattr(decoder_time, "ROUNDS", 1)
    workloads = [Workload(1, 16), Workload(2, 16, is_prefill=True)]
    decoder_time.report(decoder.with_random_weights(TINY, device).compiled("eager"), workloads)
    heading, *rows = cells(capsys.readouterr().out)
    assert [name for name, *_ in rows] == list(map(str, workloads))
    assert all(len(times) == 3 and min(map(float, times)) > 0 for _, *times in rows)
    documented = table_on_the_page("ms a step")
    assert documented[0] == heading
    assert [name for name, *_ in documented[1:]] == list(map(str, decoder_time.WORKLOADS))


def test_the_divergence_on_real_weights(smollm2, capsys):
    decoder_divergence.main(["--model", str(smollm2), "--passages", "1", "--length", "96"])
    table = cells(capsys.readouterr().out)
    assert [row[0] for row in table] == [row[0] for row in table_on_the_page("decoder")]
    divergence = {name: float(value) for name, value, *_ in table[1:]}
    assert divergence["bf16"] == 0
    assert divergence["bf16, transformers"] < 0.005 < divergence["FP8, halquant"] < 0.08
    assert divergence["FP8, halquant"] == pytest.approx(divergence["FP8, PyTorch"], rel=0.5)
