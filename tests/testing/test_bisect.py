import pytest

from neurop.cli import main

TEST = "import model\ndef test_error(accuracy_regression):\n    accuracy_regression(model.score)"


@pytest.fixture
def history(project, monkeypatch):
    """A src layout whose error rises at commit 2, where that is accepted at once. Commit 3 does not run."""
    (project.path / "src").mkdir()
    monkeypatch.syspath_prepend(project.path / "src")  # As an editable install does.
    project.write(TEST)
    commits = []
    for number, error in enumerate(["0.1", "0.1", "0.2", "(", "0.2", "0.2"]):
        (project.path / "src/model.py").write_text(f"score = lambda seed: {{'l2': {error}}}  # {number}")
        commits.append(project.accept() if number in (0, 2) else project.commit())
    return commits


def bisect(capsys, *words):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(["bisect", "test_model.py::test_error", *words])
    return stop.value.code, *capsys.readouterr()


def test_the_first_bad_commit_is_found_although_it_updated_the_baseline(
    project, history, capsys, monkeypatch
):
    monkeypatch.setenv("GIT_DIR", str(project.path / ".git"))  # As under a git alias.
    (project.path / "src/model.py").write_text("work in progress")
    before = {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}
    status, output, _ = bisect(capsys, "--good", history[0])
    assert (status, output.splitlines()[-1]) == (0, f"first bad commit: {history[2]} Step")
    assert before == {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}


def test_commits_that_do_not_run_are_skipped_and_named_if_they_may_be_the_first(project, history, capsys):
    (project.path / "src/model.py").write_text("import absent")
    broken = project.commit()
    (project.path / "src/model.py").write_text("score = lambda seed: {'l2': 0.4}")
    worse = project.commit()
    status, output, _ = bisect(capsys, "--good", history[-1])
    assert (status, f"{broken[:7]} skip" in output) == (1, True)
    assert {line.split()[0] for line in output.splitlines()[-2:]} == {broken, worse}


def test_ends_that_are_not_good_and_bad_are_refused(history, capsys):
    assert "does not fail at" in bisect(capsys, "--good", history[-2])[2]
    assert "must be an ancestor" in bisect(capsys, "--good", "HEAD", "--bad", history[0])[2]
    assert "knows no commit" in bisect(capsys, "--good", "none")[2]


def test_a_branch_from_before_the_good_commit_is_not_blamed(project, history, capsys):
    project.git("checkout", "-b", "notes")
    for _ in range(4):
        notes = project.commit()
    project.git("checkout", "-")
    (project.path / "src/model.py").write_text("score = lambda seed: {'l2': 0.1}")
    good = project.accept()
    project.git("merge", "--no-ff", "-m", "Merge", notes)
    (project.path / "src/model.py").write_text("score = lambda seed: {'l2': 0.15}")
    bad = project.commit()
    assert bisect(capsys, "--good", good)[1].splitlines()[-1] == f"first bad commit: {bad} Step"


def test_a_test_that_imports_the_users_tree_is_refused(project, history, capsys):
    project.write(f"import sys\nsys.path.insert(0, {str(project.path / 'src')!r})\n{TEST}")
    good = project.commit()
    project.commit()
    assert "not each commit's own" in bisect(capsys, "--good", good)[2]
