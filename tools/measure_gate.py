"""Measure the timing gate itself: false alarms, detection, the yardstick's noise and the start-up cost.

    python tools/measure_gate.py [same] [slower] [yardstick] [startup]

Each part runs real pytest processes on a scratch project, every second one beside a busy loop.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# STEPS = 12 is 20% more work than 10. Another SCALE changes the program but not its work.
PROJECT = """
import os
import jax, jax.numpy as jnp, numpy as np, pytest

STEPS, SCALE = int(os.environ["STEPS"]), float(os.environ["SCALE"])
LAYERS = {
    "dense": (lambda x: jnp.tanh(SCALE * x @ x), (256, 256)),
    "fft": (lambda x: SCALE * jnp.fft.irfft2(jnp.fft.rfft2(x), x.shape[1:]), (32, 64, 64)),
    "stencil": (lambda x: SCALE * (jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1) - x), (1024, 1024)),
    "small": (lambda x: jnp.sin(SCALE * x), (4096,)),
}

def case(name):
    layer, shape = LAYERS[name]
    repeated = jax.jit(lambda x: jax.lax.fori_loop(0, STEPS, lambda _, y: layer(y), x))
    return repeated, jax.random.normal(jax.random.key(0), shape)

@pytest.mark.parametrize("name", LAYERS)
def test_program(timing_regression, name):
    timing_regression(*case(name))

@pytest.mark.parametrize("name", [*LAYERS, "long", "numpy"])
def test_yardstick(timing_regression, name):
    numpy = np.fft.rfft2, np.random.default_rng(0).normal(size=(512, 512))
    long = case("dense")[0], jnp.ones((1024, 1024))
    timing_regression(*({"numpy": numpy, "long": long}.get(name) or case(name)), host=True)
"""
PARTS = {  # test, processes, steps, scale
    "same": ("test_program", 10, 10, 0.98),
    "slower": ("test_program", 5, 12, 0.99),
    "yardstick": ("test_yardstick", 8, 10, 0.99),
}


def pytest(folder: Path, *arguments: str, steps: int = 10, scale: float = 0.99) -> int:
    variables = {**os.environ, "STEPS": str(steps), "SCALE": str(scale)}
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    return subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL).returncode


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(folder: Path, part: str) -> None:
    test, processes, steps, scale = PARTS[part]
    (folder / "test_gate.py").write_text(PROJECT)
    if pytest(folder, f"test_gate.py::{test}", "--neurop-update"):
        sys.exit("could not write the baselines")
    verdicts: dict[str, list[Any]] = {"idle": [], "busy": []}
    for run in range(processes):
        load = "idle" if run % 2 else "busy"
        with busy_core() if load == "busy" else contextlib.nullcontext():
            pytest(folder, f"test_gate.py::{test}", f"--neurop-report={run}", steps=steps, scale=scale)
        verdicts[load] += json.loads((folder / str(run) / "report.json").read_text())["verdicts"]
    for load, found in verdicts.items():
        print(f"{part}, {load}: {dict(Counter(verdict['status'] for verdict in found))}")
        for name in sorted({verdict["test"] for verdict in found}):
            comparisons = [each["comparisons"][0] for each in found if each["test"] == name]
            ratios, limit = [each["ratio"] for each in comparisons], comparisons[0]["limit"]
            print(f"  {name:42} {min(ratios):.3f} to {max(ratios):.3f} (limit {limit})", flush=True)


def startup(folder: Path) -> None:
    (folder / "test_other.py").write_text("def test_nothing(): pass")

    def seconds(*options: str) -> float:
        start = time.perf_counter()
        if pytest(folder, *options):
            sys.exit("the unrelated test failed")
        return time.perf_counter() - start

    pairs = [(seconds(), seconds("-p", "no:neurop.testing.plugin")) for _ in range(20)]
    added, without = statistics.median(a - b for a, b in pairs), statistics.median(b for _, b in pairs)
    print(f"startup: the plugin adds {added * 1e3:.1f} ms to a run of {without * 1e3:.0f} ms (20 pairs)")


if __name__ == "__main__":
    known = [*PARTS, "startup"]
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(__doc__)
    for part in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as scratch:
            startup(Path(scratch)) if part == "startup" else measure(Path(scratch), part)
