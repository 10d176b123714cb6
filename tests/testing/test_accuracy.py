import json
import shlex
from xml.etree import ElementTree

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
    assert (baseline["format"], baseline["seeds"]) == (1, [0, 1, 2, 3, 4])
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


def test_seeds_are_matched_by_value_and_chaos_is_named(recorded):
    errors(recorded, seeds="[4, 3, 2, 1, 0]")
    assert not recorded.expect("passed", outcome="passed")["details"]
    errors(recorded, "0.1 * (5 - seed)")
    recorded.expect("passed", "chaotic", "from 0.200 to 5.000", "seeds to resolve 5%", outcome="passed")


def test_zero_errors(project):
    errors(project, "[0, 1, 1, 1, 1][seed]")
    project.update()
    project.expect("passed", outcome="passed")
    errors(project, "[1e-9, 1, 1, 1, 1][seed]")
    project.expect("regressed")
    errors(project, "[0, 0, 1.1, 1.1, 1.1][seed]")
    project.expect("regressed")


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
    recorded.expect("corrupt baseline", "metrics.l2[0] is nan")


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
    recorded.edit_baseline(format=2)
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
