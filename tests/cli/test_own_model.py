"""A user's architecture, in every command."""

import csv
import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

from neurop import cases, io, problems
from neurop.metrics import relative_errors
from tests.oracles import normal

MODELS = """
import equinox as eqx, jax, jax.numpy as jnp

class Dense(eqx.Module):
    layer: eqx.nn.Linear

    def __call__(self, field):
        return self.layer(field.ravel()).reshape(field.shape)

def per_sample(spec, key):
    points = int(jnp.prod(jnp.array(spec.shape)))
    return Dense(eqx.nn.Linear(points, points, key=key))

def dense(spec, key):
    return eqx.filter_vmap(per_sample(spec, key))

def local(spec, key):
    return eqx.filter_vmap(eqx.nn.Conv1d(spec.in_channels, spec.out_channels, 3, padding=1, key=key))

def hidden(spec, key):
    return jax.vmap(per_sample(spec, key))

def too_wide(spec, key):
    return eqx.filter_vmap(eqx.nn.Conv(len(spec.shape), spec.in_channels, 2, 1, key=key))

def imaginary(spec, key):
    return jax.tree_util.Partial(jnp.multiply, jnp.complex64(1j))

def pair(spec, key):
    return jax.tree_util.Partial(lambda gain, field: (gain * field, None), jnp.ones(()))

def broken(spec, key):
    return spec.width
"""
FEW = {"training_samples": 8, "validation_samples": 4, "test_samples": 4}
SETTINGS = FEW | {"points": 24, "epochs": 2, "optimizer": "adamw"}
QUICK = " ".join(f"--set {name}={value}" for name, value in SETTINGS.items())
BENCH = f"bench pendulum {QUICK} --model mine.py:dense --seeds 2 --out bench"


@pytest.fixture(autouse=True)
def mine(neurop, monkeypatch):
    monkeypatch.syspath_prepend(".")  # Loading adds to the path, and this puts it back.
    Path("mine.py").write_text(MODELS)


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("case", ["darcy", "heat-long", "pendulum"])
def test_a_model_tied_to_its_grid_runs_without_transfer(neurop, case):
    status, output, error = neurop(f"run {case} {QUICK} --model mine.py:dense --no-figures --out run.npz")
    assert (status, "transfer is left out" in output) == (0, True), error
    metrics, points = (
        json.loads(Path("run.npz/metrics.json").read_text()),
        np.prod(problems.get(case, points=24).spec.shape),
    )
    assert (metrics["parameters"], "transfer_mean" in metrics) == (points**2 + points, False)


def test_it_trains_resumes_evaluates_and_predicts(neurop, refused):
    a = normal(40, 8)
    np.savez("data", a=a, u=1e4 * np.roll(a, 1, -1))
    np.savez("fine", a=normal(2, 16))
    train = "train data.npz --input a --target u --set schedule=constant --no-figures"
    train += " --model mine.py:dense --out run"
    assert neurop(f"{train} --set epochs=50")[0] == neurop(f"{train} --set epochs=100 --resume")[0] == 0
    assert len(table("run/history.csv")) == 100
    assert "give the --model" in refused("predict run data.npz --input a --out guess.npz")
    assert "cannot take" in refused("predict run fine.npz --input a --model mine.py:dense --out guess.npz")
    assert neurop("predict run data.npz --input a --model mine:dense --out guess.npz")[0] == 0
    assert neurop("evaluate run data.npz --input a --target u --model mine.py:dense --out scores")[0] == 0
    with np.load("guess.npz") as guess:
        error = relative_errors(guess["prediction"][:, None], 1e4 * np.roll(a, 1, -1)[:, None]).mean()
    assert json.loads(Path("scores/metrics.json").read_text())["test_mean"] == pytest.approx(error, rel=1e-4)
    assert error < 0.05

    Path("mine.py").write_text(MODELS.replace("field.ravel()", "jnp.tanh(field.ravel())"))
    assert "cannot resume" in refused(f"{train} --set epochs=100 --resume")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("mine.py:per_sample", "return equinox.filter_vmap(model)"),
        ("mine.py:hidden", "jax.vmap hides the weights"),
        ("mine.py:too_wide", "it gives (2, 2, 128)"),
        ("mine.py:imaginary", "it gives complex values"),
        ("mine.py:pair", "it gives a tuple"),
        ("mine.py:broken", "mine.py, line "),
        ("mine.py:missing", "has no function 'missing'"),
        ("none.py:build", "FileNotFoundError"),
        ("no.such.module:build", "ModuleNotFoundError"),
        ("mine.py", "FILE.py:NAME"),
        ("mine.py:dense --set width=4", "unknown setting 'width'"),
    ],
)
def test_a_bad_model_is_refused_before_training(refused, model, message):
    assert message in refused(f"run pendulum --model {model} --out run")


def test_a_function_in_python_gets_the_cases_data_and_scaling(tmp_path):
    def build(spec, key):
        return eqx.filter_vmap(eqx.nn.Conv1d(spec.in_channels, spec.out_channels, 3, padding=1, key=key))

    result = cases.run_case(
        "pendulum", tmp_path / "run", model=build, seed=3, settings=SETTINGS, figures=False
    )
    problem = problems.get("pendulum", points=24, **FEW)
    model = io.load(tmp_path / "run", like=build(problem.spec, jax.random.key(9)))
    assert model.input_scale == pytest.approx([problem.data(3).training[0].std()], rel=1e-5)
    scores = problem.score(model, 3)
    assert "transfer_mean" in scores
    assert scores == pytest.approx({name: result.metrics[name] for name in scores}, rel=1e-4)


def test_a_bench_runs_side_by_side_and_resumes_only_what_is_unchanged(neurop, refused):
    status, output, progress = neurop(f"{BENCH} --processes 2")
    assert (status, progress.count("seed"), "mine.py:dense" in output) == (0, 2, True), progress
    [first] = table("bench/bench.csv")
    runs = [
        cases.run_case("pendulum", model="mine.py:dense", seed=seed, settings=SETTINGS) for seed in (0, 1)
    ]
    low, high = sorted(each.metrics["test_mean"] for each in runs)
    guesses = [np.repeat(each.data.training[1].mean(0)[None], 4, 0) for each in runs]
    trivial = np.mean(
        [relative_errors(g, r.data.test[1], "nodes") for g, r in zip(guesses, runs, strict=True)]
    )
    columns = "error_low", "error", "error_high", "parameters", "trivial_error"
    assert [float(first[name]) for name in columns] == pytest.approx(
        [low, (low + high) / 2, high, 600, trivial], rel=1e-4
    )
    assert 0 < float(first["inference_seconds"]) < float(first["train_seconds"])

    assert "use --resume" in refused(BENCH)
    Path("<b>.py").write_text(MODELS)
    status, _, progress = neurop(f"{BENCH} --model <b>.py:local --processes 1 --resume")
    assert (status, "dense" in progress, table("bench/bench.csv")[0]) == (0, False, first)
    assert "&lt;b&gt;.py:local" in Path("bench/bench.html").read_text()
    Path("mine.py").write_text(MODELS.replace("field.ravel()", "jnp.tanh(field.ravel())"))
    assert neurop(f"{BENCH} --processes 1 --resume")[0] == 0
    assert table("bench/bench.csv")[0]["error"] != first["error"]


def test_a_published_figure_stands_only_beside_the_unchanged_problem(neurop):
    for out, points, published in ("same", 48, "0.294401"), ("other", 8, ""):
        assert (
            neurop(f"bench heat-reference --set epochs=1 --set points={points} --seeds 1 --out {out}")[0] == 0
        )
        assert [(row["model"], row["published_error"]) for row in table(f"{out}/bench.csv")] == [
            ("lno", published)
        ]


def test_a_study_takes_it(neurop):
    line = f"study pendulum {QUICK} --model mine.py:dense --vary learning_rate=0.01,0.1"
    assert neurop(f"{line} --seeds 1 --processes 1 --out study")[0] == 0
    assert [row["parameters"] for row in table("study/study.csv")] == ["600", "600"]
