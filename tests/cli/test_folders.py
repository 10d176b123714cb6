"""Nothing of the user's is ever lost."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from neurop import io
from tests.oracles import normal

TINY = "--set width=2 --set depth=1 --set modes=2 --set optimizer=adamw --set epochs=2 --no-figures"
TRAIN = f"train data.npz --input a --target u {TINY}"
EVALUATE = "evaluate run data.npz --input a --target u --no-figures"
HEAT = "heat-reference --set epochs=1 --set points=8"


@pytest.fixture(autouse=True)
def run(neurop):
    np.savez("data", a=normal(10, 8), u=normal(10, 8) ** 2)
    assert neurop(f"{TRAIN} --out run")[0] == 0


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith(".")}


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (TRAIN, "history.csv"),
        (f"{TRAIN} --resume", "metrics.json"),
        (f"{TRAIN} --resume", "state.npz"),
        (f"{TRAIN} --figures", "losses.png"),
        (EVALUATE, "metrics.json"),
        (f"run {HEAT}", "python_final_state.csv"),
        (f"study {HEAT} --vary hidden=2", "study.png"),
        (f"bench {HEAT}", "bench.csv"),
        (f"bench {HEAT} --resume", "runs.json"),
    ],
)
def test_a_users_file_is_not_replaced(refused, line, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("my own work")
    assert name in refused(f"{line} --out mine")
    assert contents("mine") == {name: b"my own work"}


def test_a_command_replaces_only_what_it_wrote_and_nobody_edited(neurop, refused):
    before = contents("run")
    for line in EVALUATE, f"run {HEAT} --resume", "run pendulum --resume":
        refused(f"{line} --out run")
    assert contents("run") == before
    assert neurop(f"{EVALUATE} --out scores")[0] == neurop(f"{EVALUATE} --out scores")[0] == 0
    for line, edited in (
        (f"{EVALUATE} --out scores", "scores/metrics.json"),
        (f"{TRAIN} --resume --out run", "run/history.csv"),
    ):
        Path(edited).write_text("my own work")
        assert Path(edited).name in refused(line)


def test_overwriting_keeps_the_old_run_until_the_new_one_is_whole(neurop, refused, monkeypatch):
    before = contents("run")
    refused(f"{TRAIN} --set modes=40 --overwrite --out run")
    assert neurop(f"{TRAIN} --set learning_rate=1e6 --set epochs=30 --overwrite --out run")[0] == 1

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("neurop.cases.runs.save", interrupt)
        assert neurop(f"{TRAIN} --seed 1 --overwrite --out run")[0] != 0
    assert contents("run") == before
    assert neurop(f"{TRAIN} --seed 1 --resume --out run")[0] == 0
    assert io.read_header("run")["about"]["seed"] == io.read_header("run/state.npz")["settings"]["seed"] == 1
    assert not any(path.is_dir() for path in Path("run").iterdir())


def test_overwriting_clears_the_old_run_and_nothing_else(neurop):
    assert neurop(f"run {HEAT} --no-figures --overwrite --out run")[0] == 0
    Path("run/losses.png").write_text("my own work")
    download, killed = Path("run/.data.partial"), Path(f"run/.{'a1' * 16}.partial")
    download.touch(), killed.touch()
    assert neurop(f"{TRAIN} --overwrite --out run")[0] == 0
    assert (download.exists(), killed.exists()) == (True, False)
    assert set(contents("run")) == {"model.npz", "state.npz", "history.csv", "metrics.json", "losses.png"}


def test_no_command_overwrites_its_own_input(neurop, refused):
    predict = "predict run data.npz --input a"
    assert neurop(f"{predict} --out guess.npz")[0] == 0
    Path("link.npz").symlink_to("data.npz")
    Path("own").mkdir()
    Path("own/model.npz").write_bytes(Path("data.npz").read_bytes())
    Path("own/history.csv").write_text("".join(f"{sample},0.5,0,0\n" for sample in range(1, 25)))
    for line in (
        f"{predict} --out data.npz",
        f"{predict} --out run/model.npz",
        "predict run link.npz --input a --out data.npz",
        "predict run guess.npz --input prediction --out guess.npz",
        f"{TRAIN.replace('data.npz', 'own/model.npz')} --out own",
        f"run {HEAT} --set coefficients=own/history.csv --out own",
    ):
        assert "own input" in refused(f"{line} --overwrite")
    np.savez("mine", prediction=np.ones(3))
    assert "is not a prediction" in refused(f"{predict} --out mine.npz")


def test_a_second_process_is_refused(neurop, refused):
    script = "import filelock\nwith filelock.FileLock('run/.neurop.lock'): print(flush=True), input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        assert "another process" in refused(f"{TRAIN} --overwrite --out run")
        first.kill()
    assert neurop(f"{TRAIN} --resume --out run")[0] == 0


def test_a_run_does_not_resume_from_an_edited_table_or_another_seed(neurop, refused):
    line = f"run {HEAT} --set coefficients=table.csv --no-figures --resume --out heat"
    Path("table.csv").write_text("".join(f"{sample},0.5,0,0\n" for sample in range(1, 25)))
    assert neurop(line)[0] == neurop(line)[0] == 0
    assert "cannot resume" in refused(f"{line} --seed 8")
    Path("table.csv").write_text("".join(f"{sample},0.7,0,0\n" for sample in range(1, 25)))
    assert "cannot resume" in refused(line)
