import subprocess
from pathlib import Path

from bench.tune.builder import Builder
from bench.tune.work import Work

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
CPU_INFO = Path("/proc/cpuinfo").read_text()
VERSION_1 = Path(__file__).with_name("version_1")  # Files as users keep them. Never edit these.
WITH_RETIRED = Path(__file__).with_name("version_1_retired")  # Nor these.


def script(name, *arguments, code=0):
    """Runs scripts/NAME, and gives all that it printed."""
    done = subprocess.run(
        [ROOT / "scripts" / name, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == code, done.stdout
    assert "Traceback" not in done.stdout
    return done.stdout


def generator_command(folder, kernel, knobs):
    """Writes an AVX2 kernel's files to `folder`, as trial.o and so on."""
    program, operator, *rest = Builder(BUILD, Work(folder, "avx2"), {}, []).commands[kernel]
    return [program, operator, "trial", folder / "trial", *rest, f"knobs={knobs}"]
