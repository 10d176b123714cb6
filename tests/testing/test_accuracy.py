import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

from neurop.testing import environment


def errors(project, error="0.1 * (seed + 1)", options="", seeds="range(5)", before=""):
    project.write(
        f"{before}\ndef test_error(accuracy_regression):\n"
        f"    accuracy_regression(lambda seed: {{'l2': {error}}}, seeds={seeds}, {options})"
    )


@pytest.fixture
def recorded(project):
    errors(project)
    project.update()
    return project


def test_baseline_is_readable_and_unchanged_code_passes(recorded):
    baseline = json.loads(recorded.baselines()[0].read_text())
    assert (baseline["format"], baseline["seeds"]) == (2, [0, 1, 2, 3, 4])
    assert baseline["metrics"]["l2"] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    assert {"jax", "device", "commit"} <= baseline["environment"].keys()
    recorded.expect("passed", outcome="passed")


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e9])
def test_ten_percent_worse_fails_at_any_magnitude(project, size):
    errors(project, f"{size} * (seed + 1)")
    project.update()
    errors(project, f"1.03 * {size} * (seed + 1)")
    project.expect("passed", outcome="passed")
    errors(project, f"1.1 * {size} * (seed + 1)")
    project.expect("regressed", "l2 1.100x", "limit 1.05x")


def test_failure_explains_itself_and_its_command_accepts_the_change(recorded):
    stored = json.loads(recorded.baselines()[0].read_text())["environment"]
    recorded.edit_baseline(environment=stored | {"jax": "0.1.0"})
    errors(recorded, "0.2 * (seed + 1)")
    verdict = recorded.expect("regressed", "seed 2: 0.3 -> 0.6", "jax: 0.1.0 -> ")
    command = shlex.split(verdict["details"][-1].partition("pytest ")[2])
    assert recorded.run(*command).statuses == ["updated"]
    recorded.expect("passed", outcome="passed")


def test_missing_baseline_fails_twice(project):
    errors(project)
    for _ in range(2):
        project.expect("missing baseline", "--neurop-update")
    assert not (project.path / "baselines").exists()


def test_verdict_is_a_failure_in_the_junit_file(recorded):
    errors(recorded, "1.0")
    recorded.expect("regressed", arguments=["--junitxml=junit.xml"])
    assert "regressed" in ElementTree.parse(recorded.path / "junit.xml").find(".//testcase/failure").text


def test_halved_error_passes_and_is_flagged(recorded):
    before = recorded.baselines()[0].read_bytes()
    errors(recorded, "0.05 * (seed + 1)")
    recorded.expect("improved", "stale", "--neurop-update", outcome="passed")
    assert recorded.baselines()[0].read_bytes() == before


def test_seeds_are_matched_by_value_and_chaos_is_undecided(recorded):
    errors(recorded, seeds="[4, 3, 2, 1, 0]")
    assert not recorded.expect("passed", outcome="passed")["details"]
    errors(recorded, "0.1 * (5 - seed)")
    recorded.expect("undecided", "l2 1.000x", "no commit holds the baseline", "store about")


NOISE = "0.1 * {} * float(np.exp(0.15 * np.random.default_rng([seed, {}]).normal()))"


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.15, "regressed")])
def test_another_random_stream_is_decided_by_more_seeds_at_the_baselines_commit(project, factor, status):
    errors(project, NOISE.format(1, 0))
    project.accept()
    errors(project, NOISE.format(factor, 1))
    outcome = "passed" if status == "passed" else "failed"
    (comparison,) = project.expect(status, "further seeds", outcome=outcome)["comparisons"]
    last = comparison["seeds"][-1]
    assert last > 5
    expected = [0.1 * np.exp(0.15 * np.random.default_rng([last, stream]).normal()) for stream in (0, 1)]
    assert [comparison["old"][-1], comparison["new"][-1] / factor] == pytest.approx(expected)


def test_more_seeds_do_not_water_down_a_loss_that_comes_from_outside_the_code(project, monkeypatch):
    error = "0.1 * (1 + int(os.environ['LIBRARY']) * (seed % 2 == 0) / 2)"
    monkeypatch.setenv("LIBRARY", "0")
    errors(project, error, before="import os")
    project.accept()
    monkeypatch.setenv("LIBRARY", "1")
    errors(project, error, before="import os  # Edited.")
    project.expect("undecided", "no longer gives the stored l2")


def test_one_diverged_seed_does_not_hide_behind_good_ones(recorded):
    errors(recorded, "[9, 0.06, 0.09, 0.12, 0.15][seed]")
    recorded.expect("regressed", "seed 0 is over 3x")


@pytest.mark.parametrize("error", ["0", "0.019 * (seed + 1)", "0.1 * (seed + 1) * (seed != 3)"])
def test_a_collapse_fails_until_it_is_accepted(recorded, error):
    errors(recorded, error)
    recorded.expect("suspicious", "leaked", "--neurop-update")
    recorded.update()
    recorded.expect("passed", outcome="passed")


def test_higher_is_better(recorded):
    for factor, status in (0.9, "regressed"), (0, "regressed"), (1.2, "improved"), (6, "suspicious"):
        errors(recorded, f"{factor} * 0.1 * (seed + 1)", "higher_is_better=['l2']")
        recorded.expect(status, outcome="passed" if status == "improved" else "failed")


def test_errors_under_a_floor_count_as_equal(recorded):
    errors(recorded, "[0.6, 0, 0.01, 0.5, 0.3][seed]", "floors={'l2': 0.6}")
    recorded.expect("passed", "l2 1.000x", outcome="passed")
    errors(recorded, "0.9", "floors={'l2': 0.6}")
    recorded.expect("regressed", "l2 1.500x")


def test_an_update_says_what_it_accepts_and_leaves_equal_values_alone(recorded):
    before = recorded.baselines()[0].read_bytes()
    errors(recorded, "0.1000001 * (seed + 1)")
    recorded.expect("passed", arguments=["--neurop-update"], outcome="passed")
    assert recorded.baselines()[0].read_bytes() == before
    errors(recorded, "0.2 * (seed + 1)", "settings={'epochs': 1}")
    recorded.expect("updated", "0.3 -> 0.6", "epochs", arguments=["--neurop-update"], outcome="passed")
    assert json.loads(recorded.baselines()[0].read_text())["accepted"] == {"l2": 2}


def test_against_catches_small_steps_that_were_each_accepted(recorded):
    first = recorded.commit()
    for step in 1, 2:
        errors(recorded, f"1.04**{step} * 0.1 * (seed + 1)")
        recorded.expect("passed", outcome="passed")
        recorded.accept()
    recorded.expect("regressed", "l2 1.082x", arguments=[f"--neurop-against={first}"])
    for wrong in (
        ["--neurop-against=none"],
        ["--neurop-against=HEAD", "--neurop-update"],
        ["--neurop-seeds=0"],
    ):
        assert recorded.pytester.runpytest_inprocess(*wrong).ret == pytest.ExitCode.USAGE_ERROR


def test_only_the_first_seeds_are_run_when_asked(recorded):
    errors(recorded, "[0.1, 0.2][seed]")
    verdict = recorded.expect("passed", arguments=["--neurop-seeds=2"], outcome="passed")
    assert verdict["comparisons"][0]["seeds"] == [0, 1]


@pytest.mark.parametrize(("count", "factors"), [(2, [1.01, 0.99, 1, 1, 1]), (1, [1.06, 1, 1, 1, 1])])
def test_first_seeds_that_leave_doubt_are_followed_by_the_others(recorded, count, factors):
    errors(recorded, f"0.1 * (seed + 1) * {factors}[seed]")
    verdict = recorded.expect("passed", arguments=[f"--neurop-seeds={count}"], outcome="passed")
    assert verdict["comparisons"][0]["seeds"] == [0, 1, 2, 3, 4]


def test_seeds_run_side_by_side_when_asked(project):
    before = "import threading\nboth = threading.Barrier(2, timeout=30)"
    errors(project, "0 * both.wait() + seed", "threads=2", "range(4)", before)
    project.update()
    assert json.loads(project.baselines()[0].read_text())["metrics"] == {"l2": [0, 1, 2, 3]}


def test_zero_errors(project):
    errors(project, "[0, 1, 1, 1, 1][seed]")
    project.update()
    project.expect("passed", outcome="passed")
    errors(project, "[1e-9, 1, 1, 1, 1][seed]")
    project.expect("regressed")
    errors(project, "[0, 0, 1.1, 1.1, 1.1][seed]")
    project.expect("suspicious")


@pytest.mark.parametrize("error", ["float('nan')", "jnp.inf", "-1.0", "np.ones(3)", "None"])
def test_bad_error_fails_and_is_never_written(recorded, error):
    before = recorded.baselines()[0].read_bytes()
    errors(recorded, error)
    recorded.expect("invalid", "l2 on seed 0")
    recorded.expect("invalid", arguments=["--neurop-update"])
    assert recorded.baselines()[0].read_bytes() == before


def test_nan_does_not_match_a_nan_baseline(recorded):
    recorded.edit_baseline(metrics={"l2": [float("nan")] * 5})
    errors(recorded, "float('nan')")
    recorded.expect("corrupt baseline", "metrics.l2.0: Input should be a finite number")


@pytest.mark.parametrize(
    ("body", "status", "fragment"),
    [
        ("gate(lambda seed: 1 / 0)", "crashed", "ZeroDivisionError"),
        ("gate(lambda seed: {})", "invalid", "at least one error"),
        ("gate(lambda seed: 0.1)", "invalid", "at least one error"),
        ("gate(lambda seed: {str(seed): 1})", "invalid", "other seeds"),
        ("gate(score, seeds=[])", "invalid", "at least one seed"),
        ("gate(score, seeds=[1, 1])", "invalid", "none twice"),
        ("gate(score, seeds=5)", "invalid", "range(5)"),
        ("gate(score, ceilings={'typo': 1})", "invalid", "typo"),
        ("gate(score, tolerance=float('nan'))", "invalid", "tolerance"),
        ("gate(score, settings={'a': object()})", "invalid", "cannot be stored"),
        ("gate(score, settings={'a': lambda: 1})", "invalid", "no stable form"),
        (
            "gate(score, settings={'a': __import__('optax').linear_schedule(1, 0, 9)})",
            "invalid",
            "no stable form",
        ),
        ("gate(score, settings={'a': np.ones(3).sum})", "invalid", "no stable form"),
        ("gate(score, higher_is_better=['typo'])", "invalid", "typo"),
        ("gate(score, floors={'typo': 1})", "invalid", "typo"),
        ("gate(score); gate(score)", "invalid", "called twice"),
        ("pass", "invalid", "never called"),
        ("pytest.raises(BaseException, gate, lambda seed: {})", "invalid", "at least one error"),
    ],
)
def test_crash_empty_run_or_misuse_fails(project, body, status, fragment):
    project.write(
        "score = lambda seed: {'l2': 1}\n"
        f"def test_error(accuracy_regression):\n    gate = accuracy_regression; {body}"
    )
    project.expect(status, fragment, arguments=["--neurop-update"])


def test_changed_recipe_names_the_setting(project):
    recipe = "import dataclasses\nRecipe = dataclasses.make_dataclass('Recipe', ['epochs', 'modes', 'extra'])"
    errors(project, options="settings=Recipe(10, (8, 12), {'rate': np.float32(1)})", before=recipe)
    project.update()
    errors(project, options="settings={'epochs': 10, 'modes': [8, 12], 'extra': {'rate': 1.0}}")
    project.expect("passed", outcome="passed")
    errors(project, options="settings=Recipe(20, (8, 12), {'rate': 2})", before=recipe)
    project.expect("mismatch", "epochs: 10 -> 20", "extra.rate: 1.0 -> 2")


def test_changed_seeds_or_metrics_fail(recorded):
    errors(recorded, seeds="range(4)")
    recorded.expect("mismatch", "seeds changed")
    errors(recorded, "0.1 * (seed + 1), 'max': 1")
    recorded.expect("mismatch", "['l2'] -> ['l2', 'max']")


def test_own_tolerance_and_ceilings(recorded):
    errors(recorded, "0.11 * (seed + 1)", "tolerance=0.2, ceilings={'l2': 0.6}")
    recorded.expect("passed", outcome="passed")
    errors(recorded, "0.102 * (seed + 1)", "tolerance={'l2': 0.01}")
    recorded.expect("regressed")
    errors(recorded, options="ceilings={'l2': 0.45}")
    recorded.expect("over ceiling", "0.5 on seed 4")
    recorded.expect("over ceiling", arguments=["--neurop-update"])


@pytest.mark.parametrize(
    "text", ["", "{", "[]", "\udcff", '{"format": 1}', "[" * 10**5, " " * 2**23], ids=len
)
def test_corrupt_baseline_fails_and_update_mends_it(recorded, text):
    recorded.baselines()[0].write_bytes(text.encode(errors="surrogateescape"))
    recorded.expect("corrupt baseline")
    recorded.update()
    recorded.expect("passed", outcome="passed")


def test_baseline_with_too_few_values_is_corrupt(recorded):
    recorded.edit_baseline(metrics={"l2": [0.1]})
    recorded.expect("corrupt baseline", "each metric for each seed")


def test_newer_format_fails(recorded):
    recorded.edit_baseline(format=3)
    recorded.expect("newer format", "upgrade neurop")


def test_gpu_run_uses_the_gpu_baseline_if_stored_and_says_which(recorded, monkeypatch):
    describe = environment.describe
    with monkeypatch.context() as patch:
        patch.setattr(environment, "describe", lambda root: describe(root) | {"device": "gpu"})
        recorded.expect("passed", "against the cpu baseline", outcome="passed")
        errors(recorded, "0.2 * (seed + 1)")
        recorded.update()
        recorded.expect("passed", "against the gpu baseline", outcome="passed")
    assert len(recorded.baselines()) == 2
    recorded.expect("regressed")
