import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from neurop import io, pde
from neurop.cases import CASES, STUDIES, recipe
from neurop.metrics import relative_errors

FORTRAN = Path(__file__).parents[2] / "baselines/parity/fortran_benchmark_20_epochs.txt"
SIZES = "--set width=3 --set depth=1 --set training_samples=8 --set test_samples=4"
SMALL = f"{SIZES} --set epochs=2"
STUDY = f"{SIZES} --set modes=3,4 --processes 1 --out study"


def read(path):
    return json.loads(Path(path).read_text())


def test_help_imports_nothing_slow():
    script = "import sys, neurop.cli; print({'jax', 'numpy', 'pytest'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_list_names_every_case_and_study_and_settings_read_back(neurop):
    assert all(name in neurop("list")[1] for name in [*CASES, *STUDIES])
    for name in CASES:
        printed = dict(line.split("=") for line in neurop(f"list {name}")[1].splitlines())
        assert recipe(name).updated(printed) == recipe(name)


def test_darcy_reference_writes_metrics_that_its_model_reproduces(neurop, refused):
    assert neurop(f"run darcy-reference --seed 3 {SMALL} --set modes=3,4 --out run")[0] == 0
    assert {path.stem for path in Path("run").glob("*.png")} == {
        "samples",
        "losses",
        "errors",
        "cases",
        "transfer",
    }
    expansions, model = pde.smooth_expansions(3, 8 + 64 + 4)[-4:], io.load("run")
    for points, name in (16, "test_mean"), (32, "transfer_mean"):
        coefficient = pde.smooth_coefficient(expansions, (points, points))[:, None]
        errors = relative_errors(model(coefficient), pde.solve_darcy(coefficient), "nodes")
        assert read("run/metrics.json")[name] == pytest.approx(errors.mean(), rel=1e-4)
    assert "already holds a run" in refused("run darcy-reference --out run")


def test_heat_reference_writes_the_exchange_files_and_reads_a_table(neurop):
    Path("table.csv").write_text("".join(f"{sample},0.5,0,0\n" for sample in range(1, 25)))
    assert neurop("run heat-reference --set epochs=20 --set coefficients=table.csv --out run")[0] == 0
    exchanged, state = read("run/python_benchmark.json"), np.loadtxt("run/python_final_state.csv")
    assert exchanged["python_final_checksum"] == pytest.approx(state.sum(), abs=1e-6)
    assert exchanged["reference_final_checksum"] == pytest.approx(0.5 / np.tan(np.pi / 94), rel=1e-3)
    assert exchanged["python_rel_error_pct"] == pytest.approx(
        100 * read("run/metrics.json")["final_relative"]
    )
    assert {path.stem for path in Path("run").glob("*.png")} == {
        "final_state",
        "step_errors",
        "space_time",
        "losses",
    }


@pytest.mark.parametrize("case", ["heat-long", "pendulum"])
def test_a_case_with_two_models_writes_both(neurop, case):
    assert neurop(f"run {case} {SMALL} --set optimizer=adamw --set points=24 --out run")[0] == 0
    assert {type(io.load(path).model).__name__[-3:] for path in Path("run").glob("*model.npz")} == {
        "FNO",
        "LNO",
    }
    assert {"parameters", "fno_parameters", "transfer_mean"} <= read("run/metrics.json").keys()


def test_darcy_paper_caches_its_data_and_resumes(neurop, monkeypatch):
    line = f"run darcy-paper-original {SMALL} --set solver_points=31 --set modes=2"
    line += " --set validation_samples=8 --no-figures --out run"
    assert neurop(line)[0] == 0
    first = read("run/metrics.json")["test_mean"]
    monkeypatch.setattr("neurop.problems.darcy_paper.solve_darcy", None)
    assert neurop(line, "--resume")[0] == 0
    assert read("run/metrics.json")["test_mean"] == first


def test_parity_gives_its_verdict_as_the_exit_status(neurop):
    assert neurop("parity --set epochs=20", FORTRAN)[0] == 0
    status, output, _ = neurop("parity --set epochs=20 --seed 8", FORTRAN)
    assert (status, output.count("largest difference"), "MISMATCH" in output) == (1, 2, True)


def test_a_cut_off_fortran_file_and_a_damaged_first_row_are_bad_input(refused):
    Path("cut.txt").write_text("".join(FORTRAN.read_text().splitlines(keepends=True)[:-5]))
    assert "cut.txt, line 45" in refused("parity cut.txt")
    Path("table.csv").write_text(
        "one,0.1,0.2,0.3\n" + "".join(f"{sample},0.5,0,0\n" for sample in range(1, 25))
    )
    assert "table.csv, line 1:" in refused("run heat-reference --set coefficients=table.csv --out run")


def test_a_study_chooses_on_validation_and_then_tests_once(neurop):
    assert neurop(f"study epochs {STUDY} --vary epochs=1,30 --seeds 2")[0] == 0
    rows = list(csv.DictReader(Path("study/study.csv").read_text().splitlines()))
    assert [(row["epochs"], row["seed"], bool(row["test_mean"])) for row in rows] == [
        (epochs, seed, tested)
        for epochs, tested in [("1", False), ("30", False), ("30", True)]
        for seed in "01"
    ]
    assert Path("study/study.png").exists()


def test_asking_for_the_test_error_changes_neither_the_choice_nor_the_seeds(neurop):
    line = f"study epochs {STUDY} --vary Epochs=1,2 --seeds 2 --metric test_mean"
    assert neurop(line)[0] == 0
    rows = list(csv.DictReader(Path("study/study.csv").read_text().splitlines()))
    assert len(rows) == len({row["test_mean"] for row in rows}) == 6
    first, second, chosen = np.reshape([float(row["validation_mean"]) for row in rows], (3, 2)).mean(axis=1)
    assert chosen == min(first, second)


def test_a_variant_that_diverges_leaves_the_others(neurop):
    line = f"study darcy-reference {STUDY} --set epochs=2 --vary learning-rate=1e6,0.002 --seeds 1"
    assert neurop(line)[0] == 0
    rows = csv.DictReader(Path("study/study.csv").read_text().splitlines())
    assert [bool(row["test_mean"]) for row in rows] == [False, True]


def test_the_resolution_study_shows_second_order_convergence(neurop):
    line = f"study resolution {STUDY} --set epochs=2 --set refinement=4 --vary transfer_points=16,31"
    assert neurop(f"{line} --seeds 1")[0] == 0
    coarse, fine = np.loadtxt("study/study.csv", delimiter=",", skiprows=1)[:, -2:]
    assert coarse[0] / fine[0] == pytest.approx(4, rel=0.15)
    assert coarse[1] < 1e-6
    assert fine[1] == pytest.approx(coarse[0] - fine[0], rel=0.2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run darcey --out run", "the cases are darcy, "),
        ("run darcy --set epoch=3 --out run", "the settings are batch_size, "),
        ("run darcy --set epochs=many --out run", "epochs should be a valid integer"),
        ("run darcy --set epochs --out run", "NAME=VALUE"),
        ("run darcy --set learning_rate=nan --out run", "learning_rate must be from 0"),
        ("run darcy --set modes=2,2,2 --out run", "one for each of the 2 grid axes"),
        ("study modes --vary modes=3,20 --out run", "needs a grid of at least"),
        ("study darcy --vary width=2 --vary Width=3 --out run", "names width twice"),
        ("study width --set width=3 --out run", "the study varies width"),
        ("study darcy --vary width=2,3 --set Width=3 --out run", "the study varies width"),
        ("study distribution --vary transfer_points=2 --out run", "transfer_points should be"),
        (f"bench heat --seeds {10**20} --out run", "at most 10,000 runs"),
        ("run darcy --seed -1 --out run", "a seed must be"),
        ("run darcy-reference --set modes=12 --out run", "at least 24 x 22"),
        ("run heat-reference --set coefficients=none.csv --out run", "none.csv"),
        ("run darcy-reference --set transfer_points=8 --out run", "at least 10 x 8"),
        ("run heat-long --set steps=0 --out run", "steps should be greater than or equal to 1"),
        ("run pendulum --set zero_boundary=true --out run", "zero_boundary does not apply"),
        ("run pendulum --model lno --set modes=4 --out run", "unknown setting 'modes'"),
        ("run darcy --model lno --out run", "works in one dimension"),
        ("run darcy-paper --set solver_points=5001 --out run", "less than or equal to 2049"),
        ("run darcy --set refinement=100 --out run", "the limit is 2049"),
        ("run darcy --set points=2000 --out run", "past the limit"),
        ("run heat-long --set steps=900000 --out run", "past the limit"),
        ("run pendulum --set points=900000 --out run", "past the limit"),
        ("parity none.txt", "none.txt"),
        (f"parity {FORTRAN} --set points=32", "48 points"),
        ("study darcy --out run", "a setting to vary"),
        ("study width --vary width=8,wide --out run", "width=wide"),
        ("profile spectral --resolution 8,8", "at least 24 x 22"),
        ("profile spectral --resolution 900000,900000", "limit"),
    ],
)
def test_bad_input_gets_one_line(refused, line, message):
    assert message in refused(line)
