"""Progress, help, and reports that cannot be printed."""

import contextlib
import os
import pty
import re
import subprocess
import termios

import pytest
from checkpoints import PROGRAM, run, shard_name

STATUS = r" *\d+%  [\d.]+ k?B of [\d.]+ kB  \d+ MB/s  \d+:\d\d left"


def stderr_on_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    run_options = {"stdout": subprocess.DEVNULL, "env": os.environ | {"TERM": "xterm"}}
    subprocess.run([PROGRAM, *arguments], stderr=theirs, check=True, **run_options)
    os.close(theirs)
    text = b""
    with contextlib.suppress(OSError):  # how a terminal says that it has ended
        while part := os.read(ours, 4096):
            text += part
    os.close(ours)
    return text.decode()


def test_a_terminal_gets_a_bar_that_is_wiped_at_the_end(model, out):
    text = stderr_on_terminal(80, "quantize", model, out)
    assert re.fullmatch(rf"(\r\[#*-*\] {STATUS}\x1b\[K)+\r\x1b\[K", text)


def test_the_bar_never_wraps(model, out):
    lines = stderr_on_terminal(30, "quantize", model, out).replace("\x1b[K", "").split("\r")
    assert max(map(len, lines)) == 29


def test_anything_else_gets_plain_lines(model, out):
    text = run("quantize", model, out).stderr
    assert re.findall(rf"^{STATUS}  finished (.*)$", text, re.M) == [
        shard_name(n) for n in (1, 2, 3)
    ]
    assert not re.search("[\r\x1b]", text)


@pytest.mark.parametrize("command", ["quantize", "dequantize", "compare"])
def test_help_has_examples(command):
    assert f"Examples:\n  halquant {command} " in run(command, "--help").stdout


def test_a_report_that_cannot_be_written_is_a_failure(model):
    with open("/dev/full", "w") as full:
        command = [PROGRAM, "quantize", model, "--dry-run", "--json"]
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 5


def test_a_reader_that_has_left_does_not_stop_the_conversion(model, out):
    reader, writer = os.pipe()
    os.close(reader)
    assert (
        subprocess.run([PROGRAM, "quantize", model, out], stdout=writer, stderr=writer).returncode
        == 0
    )
    os.close(writer)
    assert (out / "config.json").exists()
