"""Runs that are cut short, at every call that changes the disk, and what the next run does."""

import itertools
import json
import os
import shutil
import signal

import pytest
import torch
from checkpoints import (
    BUILD,
    STAGING,
    contents,
    edit_json,
    named,
    normal,
    read_json,
    report,
    run,
    shard_name,
    write_model,
    write_small_model,
)
from formats import SCHEMES
from safetensors.torch import load_file, save_file

PRELOAD = os.environ | {"LD_PRELOAD": str(BUILD / "lib/libhalquant_faults.so")}
EXIT_CODES = {"full": 5, str(signal.SIGKILL): -signal.SIGKILL, str(signal.SIGINT): -signal.SIGINT}


def in_place(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(STAGING)}


def recorded_shards(folder):
    state = folder / STAGING / "state.json"
    return len(read_json(state)["finished"]) if state.exists() else 0


@pytest.mark.parametrize(
    ("scheme", "fault", "overwrite"),
    [
        *itertools.product([SCHEMES[0], "nvfp4"], EXIT_CODES, [False, True]),
        *((scheme, str(signal.SIGKILL), True) for scheme in SCHEMES[1:] if scheme != "nvfp4"),
    ],
)
def test_a_fault_at_any_moment_loses_nothing(model, out, tmp_path, scheme, fault, overwrite):
    run("quantize", model, tmp_path / "new", "--scheme", scheme)
    run("quantize", write_small_model(tmp_path / "other", seed="old"), tmp_path / "old")
    source, new = contents(model), contents(tmp_path / "new")
    old = contents(tmp_path / "old") if overwrite else {}
    command = ["quantize", model, out, "--json", "--scheme", scheme, *["--overwrite"] * overwrite]
    # NVFP4's first pass only reads.
    faulty = PRELOAD | {"FAULT": fault} | ({"FAULT_IN_READS": "1"} if scheme == "nvfp4" else {})

    resumed_counts = set()
    for moment in itertools.count(1):
        shutil.rmtree(out, ignore_errors=True)
        if overwrite:
            shutil.copytree(tmp_path / "old", out)
        result = run(*command, code=None, env=faulty | {"FAULT_AT": str(moment)})
        if "<fault>" not in result.stderr:
            break
        left = in_place(out)
        if result.returncode == 0:  # the fault came too late to matter
            assert contents(out) == new
            continue
        assert result.returncode == EXIT_CODES[fault], result.stderr
        assert fault != "full" or "No space left on device" in result.stderr
        assert all(data in (new[name], old.get(name)) for name, data in left.items())
        assert "config.json" not in left or left in (old, new)

        done = recorded_shards(out)
        if left == new and done == 0:  # killed after the last step that matters
            continue
        assert done == 3 or left in (old, new)
        again = json.loads(run(*command, env=PRELOAD).stdout)
        assert len(named(again, "resumed", "files")) == done
        assert contents(out) == new
        resumed_counts.add(done)
    assert resumed_counts == {0, 1, 2, 3}
    assert contents(model) == source


@pytest.fixture
def mend(model, out):
    """Leaves a run that a NaN stopped in the third shard. Calling it repairs that shard."""
    path = model / shard_name(3)
    good = path.read_bytes()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    tensors["model.norm.weight"][0] = torch.nan
    save_file(tensors, path)
    assert "the same command resumes" in run("quantize", model, out, code=4).stderr
    assert os.listdir(out) == [STAGING]
    return lambda: path.write_bytes(good)


def test_resumed_shards_are_not_written_again(model, out, mend):
    before = {(path.stat().st_ino, path.stat().st_mtime_ns) for path in out.rglob("*.staged")}
    mend()
    assert "resuming: 2 of 3 shards" in run("quantize", model, out, "--threads", "1").stderr
    stats = [(out / shard_name(number)).stat() for number in (1, 2)]
    assert {(stat.st_ino, stat.st_mtime_ns) for stat in stats} == before


def test_a_shard_is_redone_if_its_source_or_its_result_changed(model, out, tmp_path, mend):
    mend()
    path = model / shard_name(1)
    stat = path.stat()
    path.write_bytes(path.read_bytes()[:-2] + b"\x80\x40")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    os.truncate(next(out.rglob(f"*{shard_name(2)}*")), 100)
    assert named(report("quantize", model, out), "resumed", "files") == set()
    run("quantize", model, tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_shard_is_redone_if_a_layer_that_shares_its_global_scale_changed(tmp_path, out):
    names = [f"model.layers.0.self_attn.{leaf}_proj.weight" for leaf in "qok"] + ["norm.weight"]
    shards = [{name: normal(128, 128)} for name in names]
    shards[3]["norm.weight"][0, 0] = torch.nan
    source = write_model(tmp_path / "source", *shards)
    run("quantize", source, out, "--scheme=nvfp4", code=4)
    save_file({names[2]: normal(128, 128) * 9}, source / shard_name(3, 4))
    save_file({names[3]: normal(128, 128)}, source / shard_name(4, 4))
    result = report("quantize", source, out, "--scheme=nvfp4")
    assert named(result, "resumed", "files") == {shard_name(2, 4)}
    run("quantize", source, tmp_path / "fresh", "--scheme=nvfp4")
    assert contents(out) == contents(tmp_path / "fresh")


def test_other_settings_do_not_mix_with_unfinished_work(model, out, tmp_path, mend):
    mend()
    before = contents(out)
    assert "other settings" in run("quantize", model, out, "--pow2-scales", code=5).stderr
    assert "other settings" in run("quantize", model, out, "--scheme=int8", code=5).stderr
    other = write_small_model(tmp_path / "other", seed="other")
    assert "other settings" in run("quantize", other, out, code=5).stderr
    assert contents(out) == before
    run("quantize", model, out, "--pow2-scales", "--overwrite")
    run("quantize", model, tmp_path / "fresh", "--pow2-scales")
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_state_of_another_version_or_a_damaged_one_is_not_trusted(model, out, mend):
    mend()
    state = out / STAGING / "state.json"
    assert read_json(state)["format_version"] == 1
    edit_json(state, lambda value: value.update(format_version=2))
    assert "another version" in run("quantize", model, out, code=5).stderr
    state.write_text("{")
    assert "cannot be read" in run("quantize", model, out, code=5).stderr
    assert named(report("quantize", model, out, "--overwrite"), "resumed", "files") == set()


def test_resuming_is_no_licence_to_overwrite(model, out, mend):
    mend()
    (out / "config.json").write_text("theirs")
    assert "--overwrite" in run("quantize", model, out, code=5).stderr
    assert (out / "config.json").read_text() == "theirs"


def test_a_run_that_the_first_release_left_resumes(model, out, tmp_path, mend):
    """Its state.json, with this test's path and times. The numbers are digests of the plans."""
    mend()
    finished = {}
    for number, plan in [(1, 770298836), (2, 1175567337)]:
        name = f"{number - 1}-{shard_name(number)}.staged"
        source, staged = (model / shard_name(number)).stat(), (out / STAGING / name).stat()
        stamp = [source.st_size, source.st_mtime_ns, source.st_ctime_ns]
        finished[name] = f"{plan} {stamp} -> {staged.st_size} {staged.st_mtime_ns}"
    settings = {"command": "quantize", "input": f"{model}/", "skip": []}
    settings |= {"convert_ragged": False, "pow2_scales": False}
    state = {"format_version": 1, "settings": settings, "publishing": False, "finished": finished}
    (out / STAGING / "state.json").write_text(json.dumps(state))
    assert len(named(report("quantize", model, out), "resumed", "files")) == 2
    run("quantize", model, tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh")


def test_it_ends_in_block_fp8_though_the_default_is_now_another(tmp_path, out):
    shards = [{f"model.layers.{n}.mlp.down_proj.weight": normal(128 + n, 128)} for n in range(3)]
    good = write_model(tmp_path / "good", *shards)
    next(iter(shards[2].values()))[0, 0] = torch.nan
    source = write_model(tmp_path / "source", *shards)
    run("quantize", source, out, "--scheme=fp8-block", code=4)
    newer = ("scheme", "group_size")
    edit_json(out / STAGING / "state.json", lambda state: [*map(state["settings"].pop, newer)])
    shutil.copy(good / shard_name(3), source)

    assert report("quantize", source, "--dry-run")["scheme"]["name"] == "fp8-row"
    assert len(named(report("quantize", source, out), "resumed", "files")) == 2
    run("quantize", source, tmp_path / "fresh", "--scheme=fp8-block")
    assert contents(out) == contents(tmp_path / "fresh")
