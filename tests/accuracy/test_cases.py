"""Each case's errors, seed by seed, against baselines/accuracy/ and against absolute limits."""

import os
from statistics import median

import pytest

from neurop.cases import recipe, run_case


@pytest.fixture
def judge(accuracy_regression):
    """Gate the named errors of a case, and give all metrics of each seed."""

    def run(case, names, seeds=range(5), **options):
        runs = []

        def train_and_score(seed):
            runs.append(run_case(case, seed=seed).metrics)
            return {name: runs[-1][name] for name in names}

        accuracy_regression(train_and_score, seeds, settings=recipe(case), **options)
        return {name: [each[name] for each in runs] for name in runs[0]}

    return run


def test_darcy_reference(judge):
    runs = judge("darcy-reference", ["test_mean", "test_p90", "transfer_mean"])
    assert set(runs["parameters"]) == {58_441}
    assert set(runs["test_boundary"]) == {0}
    assert 0.02 < median(runs["test_mean"]) < 0.042
    assert median(runs["transfer_mean"]) < 0.05


def test_darcy(judge):
    ceilings = {"test_mean": 0.005, "transfer_mean": 0.0065}
    runs = judge("darcy", ceilings, ceilings=ceilings)
    assert max(runs["parameters"]) <= 58_441
    assert recipe("darcy").epochs <= 100
    assert median(runs["test_mean"]) <= 0.0032


def test_heat_reference(judge):
    judge("heat-reference", ["final_relative", "final_max_abs"], seeds=range(7, 12))


def test_heat(judge):
    runs = judge("heat", ["final_relative"], ceilings={"final_relative": 1e-6})
    assert max(runs["parameters"]) <= 3216
    assert max(runs["final_relative"]) < min(runs["persistence_final_relative"]) / 10


def test_heat_long(judge):
    names = ["lno_final_relative", "fno_final_relative", "fno_transfer_final_relative"]
    runs = judge("heat-long", names)
    assert max(runs["final_relative"]) < 0.005
    assert min(runs["persistence_final_relative"]) > 0.3
    assert all(growth < 1.05 for growth in runs["lno_long_growth"] + runs["fno_long_growth"])


def test_pendulum(judge):
    ceilings = {"test_mean": 0.02, "transfer_mean": 0.02}
    runs = judge("pendulum", [*ceilings, "fno_test_mean"], ceilings=ceilings)
    assert runs["fno_parameters"] == pytest.approx(runs["parameters"], rel=0.05)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("NEUROP_SLOW"), reason="takes many minutes: set NEUROP_SLOW=1")
def test_darcy_paper():
    metrics = run_case("darcy-paper").metrics
    assert metrics["test_mean"] <= 0.0054
