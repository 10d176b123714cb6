"""Peak memory of training, each contender in a process of its own."""

import importlib
import resource
import subprocess
import sys

import jax

from benchmarks.peers import operators

SHAPES = [operators.SHAPES[2], operators.SHAPES[4]]
STEPS = 3


def peak_bytes(name):
    if jax.default_backend() != "gpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if name == "neuraloperator":
        return sys.modules["torch"].cuda.max_memory_allocated()
    return jax.devices()[0].memory_stats()["peak_bytes_in_use"]


def measure(name, index):
    """How far training, compilation included, raises the peak over that of the loaded libraries."""
    importlib.import_module({"neuraloperator": "neuralop", "PDEquinox": "pdequinox"}.get(name, "neurop"))
    before = peak_bytes(name)
    # Everyone takes the same number of steps: ours are one epoch, the peers' are a call each.
    options, calls = ({"steps": STEPS}, 1) if name == "neurop" else ({}, STEPS)
    train = operators.contender(name, SHAPES[index], **options)[1]
    for _ in range(calls):
        jax.block_until_ready(train())
    return peak_bytes(name) - before


def rows():
    for index, shape in enumerate(SHAPES):
        # A shell in between, because a forked child would inherit this process's peak.
        command = ["sh", "-c", '"$@"; exit $?', "-", sys.executable, "-m", __name__]
        used = {
            name: int(subprocess.check_output([*command, name, str(index)])) / 2**20
            for name in operators.MODELS
        }
        yield {
            "work": "peak memory of training",
            "shape": operators.label(*shape),
            "target": 2,
            "unit": "MiB",
            "costs": used,
        }


if __name__ == "__main__":
    print(measure(sys.argv[1], int(sys.argv[2])))
