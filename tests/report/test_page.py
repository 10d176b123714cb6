import json
import math
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from neurop.report.page import write_report
from neurop.report.trend import add_trends
from neurop.report.verdict import Comparison, Run, Verdict

AWKWARD = "<script>document.title='ran'</script> | *a* [b](c) `d` <img src=x>\n# e"


def accuracy(status="regressed", baseline="", name="l2"):
    comparison = Comparison(name, 1.25, 1.05, None, [0, 1], [0.1, 0.2], [0.125, 0.25])
    fields = {"baseline": str(baseline), "comparisons": [comparison], "measured": {name: 0.1875}}
    return Verdict(f"test_{name}", "accuracy", status, name, [name], **fields)


def timing():
    comparisons = [Comparison("time", 1.01, 1.1, (0.98, 1.04))]
    return Verdict("test_speed", "timing", "passed", comparisons=comparisons, measured={"seconds": 0.004})


def written(run, folder):
    write_report(run, folder)
    return [(folder / name).read_text() for name in ("index.html", "summary.md", "report.json")]


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def test_verdicts_come_first_and_worst_first(tmp_path):
    html, markdown, data = written(Run(1, {"passed": 1, "failed": 1}, [timing(), accuracy()]), tmp_path)
    marks = [
        "Failed</h1>",
        "test_l2",
        "test_speed",
        "Errors for each seed",
        "0.125",
        "0.980 to 1.040",
        "Trends",
    ]
    places = [html.index(mark) for mark in marks]
    assert places == sorted(places)
    assert not any(outside in html for outside in ("http", "src=", "href=", "<script"))
    assert markdown.index("**regressed**") < markdown.index("| passed")
    assert [verdict["status"] for verdict in json.loads(data)["verdicts"]] == ["regressed", "passed"]


@pytest.mark.parametrize(
    ("run", "headline"),
    [
        (Run(0, {"passed": 1}, [timing()]), "Passed\n"),
        (Run(0, {"passed": 1}, [accuracy("not judged")]), "Passed, but nothing was compared"),
        (Run(1, {"failed": 1}, [timing()], {"test_other": "boom"}), "Failed"),
        (Run(5), "Incomplete"),
    ],
)
def test_headline_follows_the_whole_run(tmp_path, run, headline):
    assert written(run, tmp_path)[1].startswith(f"## neurop: {headline}")


def test_users_text_stays_text(tmp_path):
    html, markdown, _ = written(Run(1, {}, [accuracy(name=AWKWARD)], {AWKWARD: AWKWARD}, [AWKWARD]), tmp_path)
    rendered = MarkdownIt().enable("table").render(markdown)
    for tag in ("<script", "<img", "<em>", "<a ", "<code"):
        assert tag not in html + rendered
    assert rendered.count("<td>") == 2 * 5
    assert "| *a* [b](c) `d`" in rendered


def test_infinite_ratio_gives_strict_json(tmp_path):
    verdict = accuracy()
    verdict.comparisons = [Comparison("l2", math.inf, 1.05, None, [0], [0.0], [1.0])]
    data = json.loads(written(Run(1, {}, [verdict]), tmp_path)[2], parse_constant=pytest.fail)
    assert data["verdicts"][0]["comparisons"][0]["ratio"] == "Infinity"


def test_trend_in_a_repository_a_shallow_clone_and_without_git(tmp_path, monkeypatch):
    def values(folder):
        return list(traced(folder).verdicts[0].trends.get("l2", {}).values())

    def traced(folder):
        run = Run(verdicts=[accuracy(baseline=folder / "base.json")])
        add_trends(run)
        return run

    full = tmp_path / "full"
    git(tmp_path, "init", "full")
    for metrics in ({"l2": [0.4]}, "damaged", {"l2": [0.1, 0.3, 0.9]}):
        (full / "base.json").write_text(json.dumps({"gate": "accuracy", "metrics": metrics}))
        git(full, "add", ".")
        git(full, "commit", "-m", "Update")
    git(tmp_path, "clone", "--depth=1", full.as_uri(), "shallow")
    assert values(full) == [0.4, 0.3, 0.1875]
    assert "0.4 → 0.1875, a total drift of -53.1%" in written(traced(full), tmp_path)[0]
    assert values(tmp_path / "shallow") == [0.3, 0.1875]
    assert values(tmp_path) == []
    monkeypatch.setenv("PATH", "")
    assert values(full) == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_page_in_a_browser(tmp_path):
    slower = timing()
    slower.drift, slower.layers = 2.0, {AWKWARD: (0.001, 0.002)}
    runs = [
        Run(1, {"failed": 1}, [accuracy(name=AWKWARD), each], commit=AWKWARD) for each in (timing(), slower)
    ]
    write_report(runs[-1], tmp_path, runs)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    command = ["chromium", *flags, (tmp_path / "index.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>neurop: Failed</title>" in page
    assert page.count("<circle") == 4 + 4  # Two seeds, their mean and one timing; two commits of each test.
    assert page.count('<rect class="grown"') == page.count("stepped 2x") == 1
