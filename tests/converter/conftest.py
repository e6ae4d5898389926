import signal

import pytest

pytest.register_assert_rewrite("checkpoints")

from checkpoints import contents, run, write_small_model  # noqa: E402


@pytest.fixture
def model(tmp_path):
    """Three shards, an index, a config, and two other files."""
    return write_small_model(tmp_path / "model")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def refused(tmp_path):
    """Checks a run's exit code and message, and that it changed nothing."""

    def check(code, cause, *arguments):
        before = contents(tmp_path)
        assert cause in run(*arguments, code=code).stderr
        assert contents(tmp_path) == before

    return check


@pytest.fixture(autouse=True, scope="session")
def _programs_hear_interrupts():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
