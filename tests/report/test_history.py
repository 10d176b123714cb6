import dataclasses
import json
from pathlib import Path

import pytest

from neurop.report.courses import courses
from neurop.report.joining import read_runs
from neurop.report.verdict import Comparison, Run, Verdict


def error(values, test="test_error", status="passed"):
    seeds = list(range(len(values)))
    return Verdict(
        test, "accuracy", status, comparisons=[Comparison("l2", 1, 1.05, None, seeds, values, values)]
    )


def time(ratio, drift, **fields):
    comparisons = [Comparison("time", ratio, 1.1, (ratio * 0.99, ratio * 1.01))] * (ratio != 1)
    status = "passed" if comparisons else "unchanged"
    return Verdict("test_speed", "timing", status, comparisons=comparisons, drift=drift, **fields)


def write(name, commit, day, *verdicts):
    failed = sum(verdict.tone == "bad" for verdict in verdicts)
    outcomes = {"failed" if failed else "passed": len(verdicts)}
    run = Run(
        int(failed > 0), outcomes, list(verdicts), commit=commit, date=f"2030-01-{day:02}T00:00:00+00:00"
    )
    Path(name).mkdir(parents=True)
    Path(name, "report.json").write_text(json.dumps(dataclasses.asdict(run)))


def test_shards_give_one_verdict_and_count_once(neurop):
    write("a", "1234567", 1, error([0.1]))
    write("b", "12345678", 1, error([0.2], "test_other", "regressed"), error([], status="not judged"))
    assert neurop("report a a --out one")[0] == 0
    assert neurop("report a b a --out both")[:2] == (
        1,
        "1234567: Failed\nthe report on 1 commit(s) is in both/index.html\n",
    )
    joined = json.loads(Path("both/report.json").read_text())
    assert [verdict["status"] for verdict in joined["verdicts"]] == ["regressed", "passed"]
    assert json.loads(Path("one/report.json").read_text())["outcomes"] == {"passed": 1}


def test_commits_are_put_in_order_and_steps_are_marked(neurop):
    write("all/z", "aaaaaaa", 1, error([0.1, 0.2, 0.9]), time(1, 1.0, measured={"seconds": 1}))
    write("all/y", "bbbbbbb", 2, error([0.1]), time(1.5, 1.0, measured={"seconds": 100}))
    write("all/x", "ccccccc", 3, error([0.2, 0.4, 1.8]), time(1.02, 1.5, measured={"seconds": 7}))
    found = courses(read_runs([Path("all")], Path("out")))
    errors, times = found["test_error"]["l2"].points, found["test_speed"]["time"].points
    # Fewer seeds move the median, but are no step.
    assert [point[1:] for point in errors] == [
        (0.2, 0.1, 0.9, None),
        (0.1, 0.1, 0.1, None),
        (0.4, 0.2, 1.8, 2),
    ]
    assert [(point.value, point.step) for point in times] == [(1, None), (1.5, 1.5), (1.53, None)]
    for _ in range(2):  # Its own output is no shard.
        assert neurop("report all --out all/joined")[0] == 0
    page = Path("all/joined/index.html").read_text()
    assert "stepped 2x at ccccccc 2030-01-03" in page
    assert "stepped 1.5x at bbbbbbb 2030-01-02" in page


def test_reports_of_the_first_release_are_read_and_chained(neurop):
    for name, ratio, baseline in ("a", 1, "first"), ("b", 1.3, "first"), ("c", 1, "second"):
        verdict = dataclasses.asdict(time(ratio, None, trends={"seconds": {baseline: 1, "this run": 2}}))
        del verdict["drift"], verdict["layers"]
        verdict |= {"environment": {"commit": name * 7}} | ({"status": "inconclusive"} if ratio > 1 else {})
        Path(name).mkdir()
        report = {"format": 1, "exit_status": 0, "outcomes": {"passed": 1}, "verdicts": [verdict]}
        Path(name, "report.json").write_text(json.dumps(report))
    points = courses(read_runs([*map(Path, "abc")], Path("out")))["test_speed"]["time"].points
    assert [point.value for point in points] == [1, 1.3, 1.3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a report"),
        ("{}", "names no test"),
        ('{"verdicts": 1}', "verdicts"),
        ('{"format": 9}', "upgrade"),
    ],
)
def test_a_bad_report_is_named(refused, text, message):
    Path("report.json").write_text(text)
    assert message in refused("report . --out out")


def test_nothing_of_the_users_is_replaced(refused):
    write("a", "aaaaaaa", 1, error([0.1]))
    Path("index.html").write_text("my own page")
    assert "would be replaced" in refused("report a --out .")
    assert "one of the reports" in refused("report a --out a")
    assert "no report.json" in refused("report absent --out out")
