"""Measure the timing gate itself: its false alarms, the slowdowns that it catches, and its start-up cost.

    python tools/measure_gate.py [PART]... [--trials N] [--load idle|busy]

The parts are jax, flax, torch, numpy, fine, layers and startup; all run by default. The first four each try N
harmless changes (20) and half as many slowdowns of 15%, idle and then beside a busy loop. `fine` tries
slowdowns of 7% at a tolerance of 3%. `layers` slows one layer at a time down, to see which the gate names
first. Each trial is a test of its own in a scratch repository, run by a real pytest.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

# Each subject does STEPS equal pieces of work. Another SCALE changes the code but not the work, provided that
# no function such as `sin` takes a short cut for small values.
SUBJECTS = {
    "jax": """
import jax, jax.numpy as jnp

def subject(trial):
    layer, shape = [
        (lambda x: jnp.tanh(SCALE * x @ x), (192, 192)),
        (lambda x: SCALE * jnp.fft.irfft2(jnp.fft.rfft2(x), x.shape[1:]), (8, 64, 64)),
        (lambda x: jnp.tanh(SCALE * (jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1) - x)), (256, 256)),
    ][trial % 3]
    steps = lambda x: jax.lax.fori_loop(0, STEPS, lambda _, y: layer(y), x)
    return steps, jax.random.normal(jax.random.key(trial), shape)
""",
    "flax": """
import jax, jax.numpy as jnp, optax
from flax import nnx

class Model(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(128, 128, rngs=rngs)

    def __call__(self, x):
        return jax.lax.fori_loop(0, STEPS, lambda _, y: jnp.tanh(SCALE * self.layer(y)), x)

@nnx.jit
def step(model, optimizer, x):
    loss, gradients = nnx.value_and_grad(lambda model: jnp.mean((model(x) - x) ** 2))(model)
    optimizer.update(model, gradients)
    return loss

def subject(trial):
    model = Model(nnx.Rngs(trial))
    x = jax.random.normal(jax.random.key(trial), (128, 128))
    return step, model, nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param), x
""",
    "torch": """
import torch
from neuralop.models import FNO

@torch.no_grad()
def rollout(model, x):
    for _ in range(STEPS):
        x = torch.tanh(SCALE * model(x))
    return x

def subject(trial):
    torch.manual_seed(trial)
    model = FNO(n_modes=(8, 8), in_channels=1, out_channels=1, hidden_channels=8, n_layers=2)
    return rollout, model, torch.randn(2, 1, 16, 16)
""",
    "numpy": """
import numpy as np

def smooth(x):
    for _ in range(STEPS):
        x = np.tanh(SCALE * np.fft.irfft2(np.fft.rfft2(x)))
    return x

def subject(trial):
    return smooth, np.random.default_rng(trial).normal(size=(128, 128))
""",
}
LAYERS = """
import jax, jax.numpy as jnp

def slowed(layer):
    class Slow(type(layer)):
        def __call__(self, x, *more, **named):
            for _ in range(6):
                x = x + 1e-30 * super().__call__(x, *more, **named).mean()
            return super().__call__(x, *more, **named)

    object.__setattr__(layer, "__class__", Slow)

def subject(trial):
    kind, path = PLACES[trial]
    if kind == "torch":
        import torch
        from neuralop.models import FNO
        model = FNO(n_modes=(12, 12), in_channels=1, out_channels=1, hidden_channels=16, n_layers=3)
        function, x = torch.no_grad()(lambda model, x: model(x)), torch.randn(4, 1, 32, 32)
    elif kind == "flax":
        from flax import nnx
        rngs = nnx.Rngs(0)
        convolution = lambda inputs: nnx.Conv(inputs, 16, (3, 3), rngs=rngs)
        layers = [convolution(8), nnx.gelu, convolution(16), nnx.gelu, nnx.Linear(16, 64, rngs=rngs)]
        model, function, x = nnx.Sequential(*layers), lambda model, x: model(x), jnp.ones((8, 48, 48, 8))
    else:
        from pdequinox.arch import ClassicFNO
        model = ClassicFNO(2, 1, 1, hidden_channels=16, num_blocks=3, key=jax.random.key(0))
        function, x = lambda model, x: jax.vmap(model)(x), jnp.ones((4, 1, 48, 48))
    if PLANTED:
        layer = model
        for name in path.replace("/", ".").split("."):
            layer = layer[int(name)] if name.isdecimal() else getattr(layer, name)
        slowed(layer)
    return function, model, x
"""
PLACES = [
    *(("equinox", f"blocks.{index}/spectral_conv") for index in range(3)),
    ("equinox", "blocks.1/by_pass_conv"),
    *(("flax", f"layers.{index}") for index in (0, 2, 4)),
    *(("torch", path) for path in ("lifting", "fno_blocks/convs.1", "fno_blocks/channel_mlp.2")),
]
TEST = """
import pytest
from model import subject

@pytest.mark.parametrize("trial", range({trials}))
def test_speed(timing_regression, trial):
    timing_regression(*subject(trial), tolerance={tolerance})
"""


def pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode


@contextlib.contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def accept(folder, trials, tolerance):
    (folder / "test_model.py").write_text(TEST.format(trials=trials, tolerance=tolerance))
    (folder / ".gitignore").write_text("__pycache__\nreport\n")
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    if pytest(folder, "--neurop-update"):
        sys.exit("could not write the baselines")
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "commit", "-qm", "Baselines"], check=True)


def measure(folder, part, trials, loads):
    fine = part == "fine"
    steps, slower, tolerance = (100, 107, 0.03) if fine else (20, 23, 0.1)

    def write_model(steps, scale):
        (folder / "model.py").write_text(
            f"STEPS, SCALE = {steps}, {scale}\n{SUBJECTS['jax' if fine else part]}"
        )

    write_model(steps, 0.99)
    accept(folder, trials, tolerance)
    for load in ["idle"] if fine else loads:
        for change, count in (steps, trials // 2 if fine else trials), (slower, trials // 2):
            write_model(change, 0.9901)
            tests = [f"test_model.py::test_speed[{trial}]" for trial in range(count)]
            with busy_core() if load == "busy" else contextlib.nullcontext():
                pytest(folder, *tests, "--neurop-report=report", "--junitxml=report/junit.xml")
            print(
                f"{part}, {load}, {change / steps - 1:.0%} more work: {summary(folder / 'report')}",
                flush=True,
            )


def name_layers(folder):
    (folder / "model.py").write_text(f"PLANTED, PLACES = False, {PLACES}{LAYERS}")
    accept(folder, len(PLACES), 0.1)
    (folder / "model.py").write_text(f"PLANTED, PLACES = True, {PLACES}{LAYERS}")
    pytest(folder, "--neurop-report=report")
    verdicts = json.loads((folder / "report/report.json").read_text())["verdicts"]
    right = 0
    for (kind, path), verdict in zip(PLACES, sorted(verdicts, key=lambda each: each["test"]), strict=True):
        first = next(iter(verdict["layers"]), "nothing")
        right += f"{first}/".startswith(f"{path}/")
        print(f"layers: {kind} {path}: {verdict['summary'][:11]}, named {first}")
    print(f"layers: {right} of {len(PLACES)} named first")


def summary(report):
    verdicts = json.loads((report / "report.json").read_text())["verdicts"]
    ratios = [verdict["comparisons"][0]["ratio"] for verdict in verdicts]
    seconds = [float(case.get("time")) for case in ElementTree.parse(report / "junit.xml").iter("testcase")]
    return (
        f"{dict(Counter(verdict['status'] for verdict in verdicts))}; ratios {min(ratios):.3f} to "
        f"{max(ratios):.3f}; {statistics.median(seconds):.1f} s a verdict, at most {max(seconds):.1f}"
    )


def startup(folder):
    (folder / "test_other.py").write_text("def test_nothing(): pass")

    def seconds(*options):
        start = time.perf_counter()
        if pytest(folder, *options):
            sys.exit("the unrelated test failed")
        return time.perf_counter() - start

    pairs = [(seconds(), seconds("-p", "no:neurop.testing.plugin")) for _ in range(20)]
    added, without = statistics.median(a - b for a, b in pairs), statistics.median(b for _, b in pairs)
    print(f"startup: the plugin adds {added * 1e3:.1f} ms to a run of {without * 1e3:.0f} ms (20 pairs)")


if __name__ == "__main__":
    known = [*SUBJECTS, "fine", "layers", "startup"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--load", choices=("idle", "busy"))
    options = parser.parse_args()
    if not set(options.parts) <= set(known) or options.trials < 2:
        sys.exit(__doc__)
    for part in options.parts or known:
        with tempfile.TemporaryDirectory() as scratch:
            if part == "startup":
                startup(Path(scratch))
            elif part == "layers":
                name_layers(Path(scratch))
            else:
                measure(
                    Path(scratch), part, options.trials, [options.load] if options.load else ["idle", "busy"]
                )
