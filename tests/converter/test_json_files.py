"""config.json and the index, as people and programs save them."""

import json

import pytest
from checkpoints import INDEX, edit_json, read_json, run, shard_name

BOM = "\ufeff"
BODY = r"""{
    "z_first": 1e-05,
    "time_step_limit": [0.0, Infinity],
    "low": -Infinity,
    "unset": NaN,
    "label": "naïve 模型 \u00e9 NaN \\\" } ,",
    "big": 123456789012345678901234567890,
    "nested": {"quantization_config": {"a": [{}]}, "b": 1.10},
    "a_last": true
}
"""
CONFIGS = {
    "plain": BODY,
    "bom": BOM + BODY,
    "crlf": BOM + BODY.replace("\n", "\r\n"),
    "tabs": BODY.replace("    ", "\t"),
    "one line": BODY.replace("\n", "").replace("    ", ""),
    "blank lines": "\n\n" + BODY.replace("\n", " \n\n"),
    "empty": "{}",
}


@pytest.mark.parametrize("text", CONFIGS.values(), ids=CONFIGS)
def test_the_config_only_gains_one_member(model, out, tmp_path, text):
    (model / "config.json").write_bytes(text.encode())
    text = text.removeprefix(BOM)
    run("quantize", model, out)
    written = (out / "config.json").read_bytes().decode()
    assert list(json.loads(written)) == [*json.loads(text), "quantization_config"]
    assert written.startswith(text.rstrip().removesuffix("}").rstrip())
    assert written.count("\r\n") == (written.count("\n") if "\r" in text else 0)

    run("dequantize", out, tmp_path / "back")
    assert (tmp_path / "back/config.json").read_bytes().decode() == text


def test_a_null_quantization_config_is_filled_in_place(model, out):
    (model / "config.json").write_text('{"a": 1, "quantization\\u005fconfig": null, "b": 2}')
    run("quantize", model, out)
    config = read_json(out / "config.json")
    assert list(config) == ["a", "quantization_config", "b"]
    assert config["quantization_config"]["quant_method"] == "fp8"


def test_the_index_keeps_its_other_keys_and_its_order(model, out):
    names = list(reversed(read_json(model / INDEX)["weight_map"].items()))
    index = {
        "note": "é",
        "weight_map": dict(names),
        "metadata": {"z": float("inf"), "total_size": 1, "total_parameters": 7},
    }
    text = BOM + json.dumps(index, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (model / INDEX).write_bytes(text.encode())
    run("quantize", model, out)

    index["metadata"]["total_size"] = 3 * (128 * 256 + 8) + 2 * (10 * 128 + 128)
    index["weight_map"] = {
        name + suffix: file
        for name, file in names
        for suffix in (["", "_scale_inv"] if "proj" in name else [""])
    }
    expected = json.dumps(index, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert (out / INDEX).read_bytes().decode() == expected


def test_what_the_index_lacks_is_added(model, out):
    def thin_out(index):
        del index["metadata"], index["weight_map"]["model.norm.weight"]

    edit_json(model / INDEX, thin_out)
    run("quantize", model, out)
    index = read_json(out / INDEX)
    assert index["weight_map"]["model.norm.weight"] == shard_name(3)
    assert index["metadata"]["total_size"] > 0


@pytest.mark.parametrize("name", ["config.json", INDEX])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"a": NaN,\n "b": 1,}', "line 2, column 9"),
        (b'{"a": -NaN}', "not valid JSON"),
        (b'{"a": 1NaN}', "not valid JSON"),
        (b'{"a": "caf\xe9"}', "UTF-8"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"[1]", "not a JSON object"),
        (b"NaN", "not a JSON object"),
        (b'{"a":' + b"[" * 100_000, "nested more than 100 levels"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_bad_json_names_the_file_and_the_cause(model, out, name, data, cause):
    (model / name).write_bytes(data)
    message = run("quantize", model, out, code=3).stderr
    assert f"{model / name}: " in message
    assert cause in message
    assert not out.exists()
