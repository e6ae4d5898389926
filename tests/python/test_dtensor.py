"""Every function on a `DTensor`, in two processes. HALQUANT_TEST_MESH="2 2" takes another mesh."""

import json
import os
import subprocess
import sys

import dtensor_worker
import pytest


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    store = tmp_path_factory.mktemp("mesh") / "store"
    shape = os.environ.get("HALQUANT_TEST_MESH", "2").split()
    command = [sys.executable, dtensor_worker.__file__, store, "cpu", *shape]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    return json.loads(subprocess.check_output(command, env=environment, timeout=900))


@pytest.mark.parametrize("check", [name for name, _ in dtensor_worker.checks()])
def test_as_on_whole_tensors(check, failures):
    assert not failures[check], failures[check]
