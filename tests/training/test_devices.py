import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def train(*processes):
    command = [sys.executable, Path(__file__).with_name("worker.py")]
    running = [
        subprocess.Popen([*command, *map(str, each)], stdout=subprocess.PIPE, text=True) for each in processes
    ]
    try:
        return [json.loads(each.communicate(timeout=300)[0].splitlines()[-1]) for each in running]
    finally:
        for each in running:
            each.kill()
            each.wait()


@pytest.fixture(scope="module")
def one_device():
    return train([1])[0]["numbers"]


def test_three_devices_match_one(one_device):
    assert train([3]) == [{"devices": 3, "numbers": pytest.approx(one_device, rel=1e-5)}]


def test_two_processes_match_one(one_device):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert (
        train([2, port, 0], [2, port, 1])
        == [{"devices": 4, "numbers": pytest.approx(one_device, rel=1e-5)}] * 2
    )
