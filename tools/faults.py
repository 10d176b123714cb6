"""Plant one fault at a time in a copy of the source, and show which test of `neurop check` catches it.

python tools/faults.py [WORD]...    only the faults whose name holds one of the words
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from neurop.cli.selection import MAIN_JOB

ROOT = Path(__file__).parents[1]


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    # Where to look first, which only saves time: the whole main job runs before a fault counts as missed.
    likely: str


SPECTRAL, MODELS, LAPLACE, TRAINING, METRICS, DARCY, HEAT = (
    f"tests/properties/test_{name}.py"
    for name in ("spectral", "models", "laplace", "training", "metrics", "darcy_solver", "heat_solver")
)
PARITY, CASE, TIMING = (
    "tests/accuracy/test_parity.py",
    "tests/accuracy/test_cases.py::test_",
    "benchmarks/test_timings.py::test_",
)

FAULTS = [
    Fault(
        "negative frequencies dropped",
        "models/transform.py",
        "np.eye(2 * modes, 2 * modes + 1)",
        "np.eye(2 * modes, 2 * modes + 1) * (np.arange(2 * modes) >= modes)[:, None]",
        SPECTRAL,
    ),
    Fault(
        "Nyquist frequency counted twice",
        "models/transform.py",
        " | (2 * frequencies == self.period)",
        "",
        SPECTRAL,
    ),
    Fault(
        "padding counted in points",
        "models/transform.py",
        "round((n - ends) * (1 + padding), 9)",
        "n - ends + 16 * padding",
        SPECTRAL,
    ),
    Fault(
        "precision left to the device",
        "models/transform.py",
        '((), ())), precision="highest")',
        "((), ())))",
        SPECTRAL,
    ),
    Fault(
        "too few moments on a long axis",
        "models/low_frequencies.py",
        "np.finfo(dtype).eps / 4",
        "1e-3",
        SPECTRAL,
    ),
    Fault(
        "weights conjugated",
        "models/spectral.py",
        "parts[:, 0, :, 1] + parts[:, 1, :, 0]",
        "parts[:, 1, :, 0] - parts[:, 0, :, 1]",
        SPECTRAL,
    ),
    Fault("no boundary factor", "models/operator.py", "if self.zero_boundary:", "if False:", MODELS),
    Fault(
        "the other GELU",
        "models/operator.py",
        "bias[None, :, None])",
        "bias[None, :, None], approximate=False)",
        MODELS,
    ),
    Fault(
        "statistics recomputed at test time",
        "models/wrappers.py",
        "self.model(self.scale_inputs(field))",
        "self.model((field - field.mean()) / field.std())",
        MODELS,
    ),
    Fault(
        "arithmetic face mean",
        "pde/darcy_operator.py",
        "2 * (ny - 1) ** 2 / (resistance[1:, 1:-1] + resistance[:-1, 1:-1])",
        "(ny - 1) ** 2 / 2 * (1 / resistance[1:, 1:-1] + 1 / resistance[:-1, 1:-1])",
        DARCY,
    ),
    Fault("heat solver's spacing 1/n", "pde/heat.py", "(points - 1) ** 2", "points**2", HEAT),
    Fault(
        "frozen poles",
        "models/laplace.py",
        "jnp.outer(self.poles,",
        "jnp.outer(jax.lax.stop_gradient(self.poles),",
        LAPLACE,
    ),
    Fault(
        "poles free to be unstable",
        "models/pole_residue.py",
        "-jax.nn.softplus(self.log_damping)",
        "-self.log_damping",
        LAPLACE,
    ),
    Fault(
        "circular convolution in time",
        "models/pole_residue.py",
        "_fast_length(2 * points - 1)",
        "_fast_length(points)",
        LAPLACE,
    ),
    Fault(
        "teacher forcing",
        "training/rollouts.py",
        "if self.cut_gradient else state",
        "if self.cut_gradient else target",
        TRAINING,
    ),
    Fault(
        "no rematerialisation",
        "training/rollouts.py",
        "jax.checkpoint(step, prevent_cse=False)",
        "step",
        TRAINING,
    ),
    Fault(
        "last batch dropped",
        "training/batches.py",
        "math.ceil(self.samples / self.batch_size)",
        "self.samples // self.batch_size",
        TRAINING,
    ),
    Fault(
        "the same order in every epoch",
        "training/loop.py",
        "PCG64([seed, epoch])",
        "PCG64([seed, 1])",
        TRAINING,
    ),
    Fault(
        "last weights kept, not the best",
        "training/loop.py",
        "state.best if use_best else state.weights",
        "state.weights",
        TRAINING,
    ),
    Fault(
        "given frame scored as a prediction",
        "metrics.py",
        "range(1, target.shape[1])",
        "range(target.shape[1])",
        METRICS,
    ),
    Fault(
        "no trapezoid weights",
        "metrics.py",
        "quadrature(target.shape[2:], grid)",
        'quadrature(target.shape[2:], "periodic")',
        METRICS,
    ),
    Fault(
        "no gradient clipping",
        "cases/recipe.py",
        "optimizer if clip is None else",
        "optimizer if True else",
        PARITY,
    ),
    Fault(
        "half the learning rate",
        "cases/recipe.py",
        '"constant": rate,',
        '"constant": rate / 2,',
        CASE + "darcy_reference",
    ),
    Fault(
        "tested on training data",
        "cases/darcy.py",
        "[parts[0], parts[1], parts[-1]]",
        "[parts[0], parts[1], parts[0][: len(parts[-1])]]",
        "tests/properties/test_cases.py",
    ),
    Fault(
        "augmentation switched off",
        "cases/learning.py",
        'None if self.symmetries == "none" else random_symmetry',
        "None",
        CASE + "darcy",
    ),
    Fault(
        "a slower transform",
        "models/transform.py",
        "return fft < matrix",
        "return True",
        TIMING + "layer[spectral-2d-forward]",
    ),
    Fault(
        "no chunks on a CPU",
        "chunks.py",
        "CHUNK_POINTS = 16384",
        "CHUNK_POINTS = 2**30",
        TIMING + "training_step[large]",
    ),
]


def first_failure(copy, *tests):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-x",
        "-q",
        "-rf",
        "--tb=no",
        "--benchmark-columns=median",
        *tests,
    ]
    run = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    failed = re.search(r"^FAILED (\S+)", run.stdout, re.MULTILINE)
    if run.returncode and not failed:  # A fault that only breaks the import proves nothing.
        sys.exit(run.stdout + run.stderr)
    return failed and failed[1]


def plant_and_test(fault):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "neurop")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
        path = copy / "neurop" / fault.file
        path.write_text(path.read_text().replace(fault.right, fault.wrong))
        return first_failure(copy, fault.likely) or first_failure(copy, *MAIN_JOB)


def main(words):
    caught = {}
    for fault in FAULTS:
        if (ROOT / "neurop" / fault.file).read_text().count(fault.right) != 1:
            sys.exit(f"{fault.name}: {fault.right!r} must stand exactly once in {fault.file}")
    for fault in FAULTS:
        if not words or any(word in fault.name for word in words):
            caught[fault.name] = plant_and_test(fault)
            print(f"{fault.name:<38}{caught[fault.name] or 'MISSED'}", flush=True)
    catchers = sorted(set(filter(None, caught.values())))
    if catchers and (broken := first_failure(ROOT, *catchers)):
        sys.exit(f"{broken} fails without any fault, so it proves nothing")
    print(f"{sum(map(bool, caught.values()))} of {len(caught)} faults caught")
    sys.exit(not (caught and all(caught.values())))


if __name__ == "__main__":
    main(sys.argv[1:])
