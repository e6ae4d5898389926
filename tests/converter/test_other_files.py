"""Nothing in the input is lost, no permission widens, and only the old model is deleted."""

import os
import shutil

import pytest
import torch
from checkpoints import (
    INDEX,
    LINEAR,
    contents,
    named,
    normal,
    read_json,
    report,
    run,
    same_bytes,
    shard_name,
    write_model,
)
from safetensors.torch import load_file, save_file

DRAFT = "model.layers.3.mlp.down_proj"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


def test_modes_stay_and_copies_are_reported(model, out, tmp_path):
    (model / ".env").write_text("TOKEN=1")
    modes = {".env": 0o600, shard_name(1): 0o600, INDEX: 0o640, "config.json": 0o400}
    modes |= {"docs": 0o750, "tokenizer.json": 0o644, "": 0o700}
    for name, value in modes.items():
        (model / name).chmod(value)
    assert "Copied: .env" in run("quantize", model, out).stdout
    run("dequantize", out, tmp_path / "back")
    for folder in (out, tmp_path / "back"):
        assert {name: mode(folder / name) for name in modes} == modes


def test_what_a_private_folder_hid_stays_hidden_in_an_open_one(model, out, tmp_path):
    model.chmod(0o700)
    out.mkdir(0o755)
    run("quantize", model, out)
    run("quantize", model / shard_name(1), out / "one")
    assert {mode(path) for path in out.iterdir() if path.is_file()} == {0o600}
    assert mode(out / "docs") == 0o700 or mode(out / "docs/card.md") == 0o600


def test_a_single_file_keeps_its_mode(model, out):
    (model / shard_name(1)).chmod(0o600)
    run("quantize", model / shard_name(1), out)
    assert mode(out) == 0o600


def test_a_link_that_leaves_the_folder_is_reported(model, out, tmp_path):
    (tmp_path / "key").write_text("private")
    (model / "docs/notes").symlink_to("../../key")
    (model / "inner").symlink_to("tokenizer.json")
    links = report("quantize", model, "--dry-run")["links_outside"]
    assert links == [{"name": "docs/notes", "target": str(tmp_path / "key")}]
    assert f"docs/notes -> {tmp_path / 'key'}" in run("quantize", model, out).stdout


def test_follows_the_links_of_a_hub_cache(model, out, tmp_path):
    blobs, snapshot = tmp_path / "hub/blobs", tmp_path / "hub/snapshots/main"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    run("quantize", model, tmp_path / "plain")
    for number, path in enumerate(list(model.iterdir())):
        (snapshot / path.name).symlink_to(f"../../blobs/{number}")
        path.rename(blobs / str(number))
    assert report("quantize", snapshot, out)["links_outside"] == []
    assert contents(out) == contents(tmp_path / "plain")
    assert not any(path.is_symlink() for path in out.rglob("*"))
    assert "snapshots/" in run("quantize", tmp_path / "hub", tmp_path / "other", code=3).stderr


def test_leaves_out_second_copies_of_the_weights(model, out):
    extras = ["consolidated.safetensors", "model.fp16.safetensors", "pytorch_model.bin"]
    for name in [*extras, "training_args.bin", "docs/pytorch_model.bin", ".gitattributes"]:
        shutil.copy(model / shard_name(1), model / name)
    (model / ".git").mkdir()
    os.mkfifo(model / "pipe")
    assert report("quantize", model, out)["left_out"] == sorted([".git", *extras, "pipe"])
    assert contents(model).keys() - contents(out).keys() == {".git", *extras, "pipe"}


@pytest.mark.parametrize("name", ["model-mtp.safetensors", "mtp.safetensors"])
def test_weights_that_the_index_does_not_name_are_kept_and_listed(model, out, name):
    save_file({f"{DRAFT}.weight": normal(128, 256)}, model / name)
    run("quantize", model, out)
    assert contents(out)[name] == contents(model)[name]
    settings = read_json(out / "config.json")["quantization_config"]
    assert DRAFT in settings["ignored_layers"]
    assert DRAFT in settings["modules_to_not_convert"]
    assert name not in read_json(out / INDEX)["weight_map"].values()


def test_such_a_file_loses_only_what_would_contradict_a_shard(model, out):
    tensors = {
        f"{DRAFT}.weight": normal(128, 256),
        LINEAR: load_file(model / shard_name(1))[LINEAR],
    }
    save_file(tensors, model / "mtp.safetensors")
    assert named(report("quantize", model, out), "dropped") == {LINEAR}
    [(name, tensor)] = load_file(out / "mtp.safetensors").items()
    assert same_bytes(tensor, tensors[name])


def test_a_mask_may_be_infinite(tmp_path, out):
    mask = torch.full((1, 4, 4), -torch.inf)
    source = write_model(tmp_path / "source", {LINEAR: normal(128, 128), "attn.bias": mask})
    run("quantize", source, out)
    assert same_bytes(load_file(out / "model.safetensors")["attn.bias"], mask)


def test_overwriting_removes_the_old_model_and_nothing_else(model, out, tmp_path):
    run("quantize", model, out)
    mine = {"notes.txt", "model-lora-mine.safetensors", shard_name(7, 9)}
    for name in mine:
        (out / name).write_text("mine")
    single = write_model(tmp_path / "single", {LINEAR: normal(128, 128)})
    removed = report("quantize", single, out, "--overwrite")["removed"]
    assert removed == [*map(shard_name, (1, 2, 3)), INDEX]
    assert {*os.listdir(out)} == mine | {
        "config.json",
        "docs",
        "model.safetensors",
        "tokenizer.json",
    }
    # It would be loaded in place of the new shards.
    assert "output: model.safetensors" in run("quantize", model, out, "--overwrite").stdout
