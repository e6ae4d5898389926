import json
import re
import shutil
import subprocess
import sys

import pytest
from running import BUILD, CPU_INFO, ROOT, VERSION_1, WITH_RETIRED, generator_command, script

from bench import machine
from bench.common import Failure
from bench.server import Server
from bench.tune import search, tuned_file
from bench.tune.builder import Builder
from bench.tune.work import Plan, Timings, Work

KERNEL = "encode_f32_to_int8_any"
ALL_BUT_LANES = ["cache_level", "input_ahead", "output_ahead", "shuffle", "tasks"]
ALL_BUT_LANES += ["divide_early", "stream"]
FEW_KNOBS = [f"--leave={knob}" for knob in ALL_BUT_LANES]


def test_knobs_are_changed_alone_and_then_together():
    knobs = {"a": [1, 1, 2, 4], "b": [8, 8, 16], "c": [0, 0, 1], "d": [5, 5, 6]}
    plan = Plan("", "b:16", knobs)
    singles = ["a:2,b:16", "a:4,b:16", "", "b:16,c:1", "b:16,d:6"]
    assert search.proposals(plan, Timings()) == ["b:16", *singles]

    plan.libraries = dict.fromkeys(["b:16", *singles], "")
    timings = Timings(speedups=dict(zip(singles, [1.1, 1.3, 1.05, 1.2, 1.01], strict=True)))
    assert search.proposals(plan, timings) == ["a:4,b:16,c:1", "a:4,c:1"]
    plan.dropped = dict.fromkeys(["a:4,b:16,c:1", "a:4,c:1"], "")
    assert search.proposals(plan, timings) == []


@pytest.mark.parametrize(
    ("ratios", "wins"),
    [
        ([[1.05] * 9, [1.02] * 9], True),
        ([[1.01] * 9], False),
        ([[1.3] * 5 + [0.9] * 4], False),
        ([[1.5] * 9, [0.95] * 9], False),
    ],
    ids=["clear", "too small", "noisy", "hurts another workload"],
)
def test_only_a_clear_gain_wins(ratios, wins):
    assert search.is_clear_gain(ratios) == wins


def test_an_update_keeps_the_rest_of_a_file(tmp_path):
    path = tmp_path / "avx2.txt"
    path.write_bytes(
        "\ufeffhalquant-tuned 1\r\n# mine\r\none\ta:1\r\ntwo b:2 # é\r\n3 c:3".encode()
    )
    tuned_file.update(path, {"one": "a:4", "3": ""}, "a\nchip")
    assert path.read_text() == "halquant-tuned 1\n# mine\ntwo b:2 # é\n# Tuned on a chip\none a:4\n"
    assert tuned_file.read(path) == {"one": "a:4", "two": "b:2"}


@pytest.mark.parametrize("target", ["avx2", "cuda_sm89"])
def test_every_kernel_has_workloads_and_edge_shapes(tmp_path, target):
    if not (machine.gpu() if target.startswith("cuda") else target in CPU_INFO):
        pytest.skip(f"{target} cannot run here")
    # No workload learns a 16-bit scale, whose gradient ends in one of these.
    unused = ("total_f32_to_f16", "total_f32_to_bf16")
    commands = Builder(BUILD, Work(tmp_path, target), {}, []).commands
    kernels = {kernel for kernel in commands if not kernel.startswith(unused)}
    with Server(BUILD / "bin/halquant_bench", target) as server:
        assert set(server.ask("kernels", target=target)["kernels"]) == kernels


def test_building_here_and_timing_elsewhere(tmp_path):
    here, there, tuned = (tmp_path / name for name in ("here", "over there", "tuned"))
    common = ["--target=x86_64", f"--kernels=^{KERNEL}$", f"--tuned={tuned}"]
    assert "New candidates" in script("tune", "build", *common, f"--work={here}", *FEW_KNOBS)
    shutil.copytree(here, there)

    # Two more candidates: a kernel that computes something else, and one that crashes.
    work = Work(there, "x86_64")
    other = "encode_f32_to_e5m2_any"
    Builder(BUILD, work, {}, ["lanes", *ALL_BUT_LANES]).build_next(other)
    crash = "int candidate_argv(void** arguments) { return *(volatile int*)0; }"
    compile_it = ["cc", "-shared", "-xc", "-", "-o", there / "crash.so"]
    subprocess.run(compile_it, input=crash, text=True, check=True)
    libraries = work.plans[KERNEL].libraries
    libraries |= {"wrong:1": work.plans.pop(other).libraries[""], "crash:1": "crash.so"}
    work.save_plans()

    script("tune", "time", *common, f"--work={there}", f"--build={tmp_path / 'none'}")
    timings = Work(there, "x86_64").timings[KERNEL]
    assert timings.speedups.keys() == {"lanes:32", "lanes:64", "lanes:128"}
    assert timings.refused["wrong:1"].startswith("its bytes differ on encode_int8/f32/")
    assert timings.refused["crash:1"] == "halquant_bench ended with status -11"

    # Who wins is a matter of timing, so the test decides.
    document = json.loads((there / "timings.json").read_text())
    document["kernels"][KERNEL]["winner"] = "lanes:64"
    (here / "timings.json").write_text(json.dumps(document))
    script("tune", "write", *common, f"--work={here}")
    assert tuned_file.read(tuned / "x86_64.txt") == {KERNEL: "lanes:64"}

    by_hand = f"halquant-tuned 1\n{KERNEL} input_ahead:64\n"
    (tuned / "x86_64.txt").write_text(by_hand)
    assert "has not seen" in script("tune", "write", *common, f"--work={here}")
    assert (tuned / "x86_64.txt").read_text() == by_hand


def test_a_search_keeps_its_budget_and_resumes(tmp_path):
    common = ["--target=x86_64", f"--kernels=^{KERNEL}$", f"--tuned={tmp_path}", *FEW_KNOBS]
    common.append(f"--work={tmp_path}")
    assert "Out of time, with 1 kernels left" in script("tune", *common, "--minutes=0")
    assert "3 timed" in script("tune", *common)
    timings = (tmp_path / "timings.json").read_text()
    assert "3 timed" in script("tune", *common)
    assert (tmp_path / "timings.json").read_text() == timings

    work = Work(tmp_path, "x86_64")
    work.plans[KERNEL].generator = "another"
    work.save_plans()
    assert "has changed; --restart" in script("tune", *common, code=1)


def test_cuda_candidates_are_built_without_a_gpu(tmp_path):
    work = Work(tmp_path, "cuda_sm89")
    all_but_threads = ["early_addresses", "registers", "steps", "turns"]
    Builder(BUILD, work, {}, all_but_threads).build_next(KERNEL)
    libraries = work.plans[KERNEL].libraries
    assert libraries.keys() == {"", "threads:64", "threads:128", "threads:512"}

    # They find the launcher in the program. No CPU workload reaches this kernel, so none is run.
    candidates = [{"library": str(tmp_path / libraries[""]), "tasks": 0}]
    request = {"target": "x86_64", "kernel": f"{KERNEL}_unaligned", "candidates": candidates}
    with (
        Server(BUILD / "bin/halquant_bench", "x86_64") as server,
        pytest.raises(Failure, match="no workload reaches"),
    ):
        server.ask("check", **request)


def test_refusals(tmp_path):
    work = f"--work={tmp_path}"
    assert "this build has x86_64" in script("tune", work, "--target=vax", code=1)
    assert "matches nothing" in script("tune", work, "--kernels=nothing", code=1)
    assert "holds no search" in script("tune", "time", work, "--target=avx2", code=1)
    (tmp_path / "plan.json").write_text('{"format": "halquant-tune-plan", "version": 2}')
    assert "has version 2" in script("tune", work, code=1)


def test_a_search_of_version_1_opens():
    work = Work(VERSION_1, "avx2")
    [(kernel, timings)] = work.timings.items()
    assert timings.winner in work.plans[kernel].libraries


def test_a_search_with_a_retired_kernel_is_written_without_it(tmp_path):
    live, retired = "quantize_rows_bf16_to_e4m3_32", "quantize_tiles_bf16_to_e4m3_64"
    shutil.copytree(WITH_RETIRED, tmp_path, dirs_exist_ok=True)
    timings = tmp_path / "timings.json"
    timings.write_text(timings.read_text().replace('"winner": null', '"winner": "lanes:16"'))
    before = tuned_file.read(tmp_path / "avx2.txt")

    printed = script("tune", "write", "--target=avx2", f"--work={tmp_path}", f"--tuned={tmp_path}")
    assert f"{tmp_path} names {retired}, which is retired" in printed
    reported = re.findall(r"avx2.txt names (\w+), which is retired", printed)
    assert before.keys() - reported == {"quantize_rows_f16_to_e4m3_64"}
    assert tuned_file.read(tmp_path / "avx2.txt") == before | {live: "lanes:16"}


def test_a_search_keeps_its_retired_kernels(tmp_path):
    shutil.copytree(WITH_RETIRED, tmp_path, dirs_exist_ok=True)
    work = Work(tmp_path, "avx2")
    assert work.live_kernels() == ["quantize_rows_bf16_to_e4m3_32"]
    work.save_plans()
    work.save_timings()
    for name in ("plan.json", "timings.json"):
        assert (tmp_path / name).read_text() == (WITH_RETIRED / name).read_text()


def test_no_kernel_of_the_build_counts_as_retired():
    rows = [line.split("\t") for line in (BUILD / "kernels/commands.tsv").read_text().splitlines()]
    assert [row[:2] for row in rows if tuned_file.is_retired(*row[:2])] == []


def configure(folder, tuned, targets="avx2"):
    cmake = shutil.which("cmake", path=f"{sys.prefix}/bin")
    options = {"HOST_BUILD": BUILD, "TUNED_DIR": tuned, "TARGETS": targets}
    options |= {f"BUILD_{part}": "OFF" for part in ("TESTS", "CLI", "BENCH")}
    flags = [f"-DHALQUANT_{name}={value}" for name, value in options.items()]
    command = [cmake, "-S", ROOT, "-B", folder, "-GNinja", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_build_takes_tuned_files_of_version_1(tmp_path):
    assert configure(tmp_path, VERSION_1, "avx2;cuda_sm80;cuda_sm89").returncode == 0
    for target in ("avx2", "cuda_sm89"):
        for kernel, settings in tuned_file.read(VERSION_1 / f"{target}.txt").items():
            made = f"kernels/{target}/{kernel}.o"
            subprocess.run(["ninja", "-C", tmp_path, made], check=True, capture_output=True)
            command = subprocess.check_output(
                ["ninja", "-C", tmp_path, "-tcommands", made], text=True
            )
            knobs = ",".join(one for one in settings.split(",") if not one.startswith("tasks"))
            assert command.partition("knobs=")[2].strip() == knobs

    table = (tmp_path / "kernels/kernels.inc").read_text()
    assert ', 32, "encode_bf16_to_e4m3_any", halquant_avx2_' in table
    # A kernel that sm_89 would share with sm_80 is its own once it is tuned.
    assert '"rms_norm_quant_bf16_to_int8_any", halquant_cuda_sm89_' in table
    assert '"rms_norm_quant_f16_to_int8_any", halquant_cuda_sm89_' not in table


def test_the_build_reports_retired_kernels_and_tunes_the_rest(tmp_path):
    done = configure(tmp_path, WITH_RETIRED, "x86_64;avx2;cuda_sm80;cuda_sm89")
    assert done.returncode == 0, done.stderr
    table = (tmp_path / "kernels/kernels.inc").read_text()
    tuned = set(re.findall(r'HQ_UNTUNED\((\w+), "(\w+)"', table))
    assert tuned == {
        ("x86_64", "quantize_tiles_bf16_to_e4m3_128"),
        ("avx2", "quantize_rows_f16_to_e4m3_64"),
        ("cuda_sm89", "quantize_rows_bf16_to_e4m3_64"),
    }
    assert "names retired kernels" in " ".join(done.stderr.split())
    for path in WITH_RETIRED.glob("*.txt"):
        for kernel in tuned_file.read(path):
            assert (kernel in done.stderr.split()) == ((path.stem, kernel) not in tuned), kernel


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("halquant-tuned 2\n", "starts with `halquant-tuned 2`"),
        (f"\ufeffhalquant-tuned 1\r\n{KERNEL} lanes=64\r\n", f"the line `{KERNEL} lanes=64`"),
        (f"halquant-tuned 1\n{KERNEL} lanes:64\n{KERNEL} lanes:16", f"names {KERNEL} twice"),
        ("halquant-tuned 1\n# a comment; [\nnothing lanes:64", "names nothing, which is no kernel"),
    ],
)
def test_the_build_refuses_a_bad_tuned_file(tmp_path, tmp_path_factory, text, cause):
    (tmp_path / "avx2.txt").write_text(text)
    done = configure(tmp_path_factory.getbasetemp() / "refusing", tmp_path)
    assert done.returncode != 0
    assert cause in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ("steps:2", "no knob named steps"),
        ("lanes", "not as lanes"),
        ("lanes:3x", "not as lanes:3x"),
    ],
)
def test_a_generator_refuses_a_bad_knob(tmp_path, knobs, cause):
    command = generator_command(tmp_path, KERNEL, knobs)
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_the_autoschedulers_give_our_bytes():
    """The program fails if they do not."""
    lines = script("tune", "autoschedulers", 256, 256).splitlines()[-12:]
    assert {line.split()[0] for line in lines} == {"Mullapudi2016", "Li2018", "Adams2019"}
    assert "failed" not in "".join(lines)


def test_the_manual_names_every_knob_and_quotes_a_valid_file(tmp_path):
    page = (ROOT / "docs/tuning.md").read_text()
    section = page.partition("## Knobs")[2].partition("\n## ")[0]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", section, re.M)))
    sources = "".join(path.read_text() for path in ROOT.glob("generators/schedules/**/*.*"))
    names = " ".join(re.findall(r"(?:knob|get|ahead)\(([^,]*)", sources))  # Perhaps one of two.
    assert set(documented) == {*re.findall(r'"(\w+)"', names), "tasks"}

    [example] = re.findall(r"^    halquant-tuned.*\n.*", page, re.M)
    (tmp_path / "avx2.txt").write_text(example)
    assert tuned_file.read(tmp_path / "avx2.txt")
    assert configure(tmp_path / "build", tmp_path).returncode == 0
