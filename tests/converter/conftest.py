import signal

import pytest

pytest.register_assert_rewrite("checkpoints")

from checkpoints import write_small_model  # noqa: E402


@pytest.fixture
def model(tmp_path):
    """Three shards, an index, a config, and two other files."""
    return write_small_model(tmp_path / "model")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(autouse=True, scope="session")
def _programs_hear_interrupts():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
