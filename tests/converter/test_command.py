"""The command that the wheel installs: the hub's names, `evaluate`, and the README's example."""

import json
import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from checkpoints import contents, read_tensors, run, write_small_model
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from halquant import _command
from halquant._command import evaluate
from halquant._command.failure import Failure

README = Path(__file__).parents[2] / "README.md"
WORDS = ["<s>", "?", *"abcdefghijklmn"]
TEXT = "a b c a\nd e f g b b\nh n m a c"


def command(*arguments, code=0, **options):
    script = "import sys; from halquant._command import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == code, result.stderr
    return result


@pytest.fixture
def offline(tmp_path):
    """A hub's cache that holds owner/model, and no network."""
    repository = tmp_path / "cache/models--owner--model"
    write_small_model(repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    variables = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    return {"cwd": tmp_path, "env": os.environ | variables}


def test_only_inputs_are_looked_up_on_the_hub(model, tmp_path, offline):
    command("quantize", "--skip", "layers.1", "owner/model", "new/out", **offline)
    run("quantize", model, tmp_path / "expected", "--skip", "layers.1")
    assert contents(tmp_path / "new/out") == contents(tmp_path / "expected")
    assert "Tensors: 5" in command("compare", "new/out", "owner/model", **offline).stdout


def test_a_name_that_leads_nowhere(offline):
    result = command("dequantize", "owner/other", "out", "--json", code=3, **offline)
    assert "owner/other: is no path here, and the hub does not give it" in result.stderr
    assert json.loads(result.stdout)["error"]["exit_code"] == 3
    for path in ("cache/other", "other", "./owner/model"):
        assert "No such file" in command("quantize", path, "out", code=3, **offline).stderr


def test_it_knows_which_flags_take_a_value():
    flags = re.findall(r"^  (--[\w-]+) [A-Z]", run("quantize", "--help").stdout, re.M)
    assert set(flags) == _command.FLAGS_WITH_A_VALUE


def save_tiny(folder, model_type="llama", **settings):
    sizes = {"vocab_size": len(WORDS), "hidden_size": 64, "intermediate_size": 64, "head_dim": 32}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, initializer_range=0.2, **sizes | settings)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(folder)
    return folder


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "text").write_text(TEXT)
    return save_tiny(tmp_path / "tiny")


@pytest.fixture
def evaluated(capsys):
    def report(*arguments):
        capsys.readouterr()
        evaluate.run([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return report


def test_the_three_measures(tiny, out, tmp_path, evaluated):
    run("quantize", tiny, out, "--scheme", "int4")
    run("dequantize", out, tmp_path / "back")
    result = evaluated(tiny, out, "--text", tmp_path / "text", "--context", 6)

    ids = torch.tensor([WORDS.index(word) for word in TEXT.split()]).view(3, 5)
    windows = torch.nn.functional.pad(ids, (1, 0))
    with torch.no_grad():
        a, b = (
            torch.cat([model(window[None]).logits[0, :-1] for window in windows]).double()
            for model in map(AutoModelForCausalLM.from_pretrained, (tiny, tmp_path / "back"))
        )
    loss = torch.nn.functional.cross_entropy
    assert result == {
        "format_version": 1,
        "command": "evaluate",
        "a": str(tiny),
        "b": str(out),
        "tokens": 15,
        "context": 6,
        "reference_perplexity": pytest.approx(math.exp(loss(a, ids.flatten()))),
        "perplexity": pytest.approx(math.exp(loss(b, ids.flatten()))),
        "kl_divergence": pytest.approx((loss(b, a.softmax(-1)) - loss(a, a.softmax(-1))).item()),
        "top_token_agreement": pytest.approx((a.argmax(-1) == b.argmax(-1)).double().mean().item()),
        "with_activations": None,
    }
    assert result["kl_divergence"] > 0


def test_rounded_activations_get_a_line_of_their_own(tiny, out, tmp_path, capfd):
    run("quantize", tiny, out, "--scheme", "int8")
    evaluate.run([str(tiny), str(out), "--text", str(tmp_path / "text")])
    printed = capfd.readouterr()
    _, _, weights, activations, *_ = printed.out.splitlines()
    assert activations.startswith("B, activations rounded too")
    assert 0 < float(weights.split()[-2]) < float(activations.split()[-2])
    assert "15/15" in printed.err


def test_a_text_saved_on_windows_and_the_built_in_one(tiny, tmp_path, evaluated):
    assert evaluate.read_text(tmp_path / "text") == TEXT
    (tmp_path / "text").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert evaluate.read_text(tmp_path / "text") == TEXT
    result = evaluated(tiny, tiny, "--tokens", 40)
    assert (result["tokens"], result["kl_divergence"], result["top_token_agreement"]) == (40, 0, 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.encode("utf-16"), "is not UTF-8"),
        (TEXT.encode("utf-16-le"), "holds zero bytes"),
        (b" \n", "the text has 0 tokens"),
    ],
)
def test_a_text_that_will_not_do(tiny, tmp_path, evaluated, data, cause):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(Failure, match=cause):
        evaluated(tiny, tiny, "--text", tmp_path / "text")


def test_a_model_that_does_not_load(tiny, tmp_path, evaluated):
    with pytest.raises(Failure, match="is not a model's folder"):
        evaluated(tiny, tmp_path)
    with pytest.raises(Failure, match="vocabularies differ"):
        evaluated(tiny, save_tiny(tmp_path / "wider", vocab_size=32))
    other = save_tiny(tmp_path / "other")
    tensors = {k: v.clone() for k, v in read_tensors(other).items() if "up_proj" not in k}
    save_file(tensors, other / "model.safetensors")
    with pytest.raises(Failure, match=r"other: does not load .* 1 tensors would be random"):
        evaluated(tiny, other)


@pytest.mark.parametrize(("scheme", "cause"), [("int8", "Error"), ("nvfp4", "times too large")])
def test_experts_that_transformers_cannot_read_give_no_figures(tmp_path, out, scheme, cause):
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 64}
    source = save_tiny(tmp_path / "source", "qwen3_moe", **experts)
    run("quantize", source, out, "--scheme", scheme)
    with pytest.raises(Failure, match=f"does not load in transformers: .*{cause}"):
        evaluate.run([str(source), str(out)])


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setattr(evaluate, "PACKAGES", ["torch", "absent_package"])
    with pytest.raises(Failure, match=r"needs absent_package; pip install") as raised:
        evaluate.run(["a", "b"])
    assert raised.value.code == 8
    assert "pip install" in run("evaluate", "a", "b", code=2).stderr


def test_the_example_of_the_readme_chats(tmp_path):
    [line] = re.findall(r"^    \$ halquant (quantize .*)", README.read_text(), re.M)
    arguments = shlex.split(line)
    try:  # By their names, since some mirrors of the hub do not list a model's files.
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            hf_hub_download(arguments[1], name)
    except LocalEntryNotFoundError:
        pytest.skip(f"{arguments[1]} cannot be downloaded")
    result = command(*arguments, cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert "Scheme: fp8-row, since" in result.stdout
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    assert "Paris" in tokenizer.decode(model.generate(**inputs, max_new_tokens=8)[0])
