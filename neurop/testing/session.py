"""Gathers a run's verdicts, from xdist's workers too, for the terminal summary and the report."""

import os
from pathlib import Path
from typing import Any

import pytest

from neurop.report.verdict import Run, Verdict
from neurop.testing import store
from neurop.testing.plugin import PROJECT_ROOT, baseline_root, test_name

_COLOURS = {"bad": "red", "notice": "yellow", "neutral": "cyan", "good": "green"}


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.run = Run()
        self.root = baseline_root(config)
        self.used: set[Path] = set()
        self.collected_files: set[str] = set()
        given = config.getoption("neurop_report")
        self.report_folder: Path | None = config.invocation_params.dir / given if given else None
        for option, folder in (("report", self.report_folder), ("baselines", self.root)):
            if config.getoption(f"neurop_{option}") and folder and folder.is_file():
                raise pytest.UsageError(f"--neurop-{option} needs a folder, but {folder} is a file")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # This comes before -k and -m deselect anything.
        self.collected_files.add(test_name(item).partition("::")[0])
        for gate in store.GATES:
            if f"{gate}_regression" in getattr(item, "fixturenames", ()):
                path = store.path_of(self.root, gate, test_name(item))
                self.used |= {path, store.gpu_variant(path)}

    def pytest_collection_finish(self) -> None:
        stored = {path for gate in store.GATES for path in (self.root / gate).glob("*.json")}
        unused = [
            os.path.relpath(path, self.root) for path in sorted(stored - self.used) if self._unused(path)
        ]
        self.run.unused_baselines = unused
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["neurop_unused"] = unused

    def _unused(self, path: Path) -> bool:
        """Whether the baseline's test is gone, rather than left out of this run."""
        whole_files = not self.config.getoption("lf", False) and not any("::" in a for a in self.config.args)
        try:
            file = store.read(path, {})["test"].partition("::")[0]
        except (store.GateError, OSError):  # Perhaps not ours, in a project that has no gates.
            return whole_files and bool(self.used)
        gone = not (self.config.stash[PROJECT_ROOT] / file).exists()
        return gone or (whole_files and file in self.collected_files)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.run.unused_baselines = getattr(node, "workeroutput", {}).get("neurop_unused", [])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._count(report, explained=False)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        verdicts = [Verdict.from_dict(fields) for fields in getattr(report, "neurop_verdicts", ())]
        self.run.verdicts += verdicts
        if report.when == "call" or not report.passed:
            self._count(report, explained=any(verdict.tone == "bad" for verdict in verdicts))

    def _count(self, report: pytest.CollectReport | pytest.TestReport, explained: bool) -> None:
        self.run.outcomes[report.outcome] = self.run.outcomes.get(report.outcome, 0) + 1
        if report.failed and not explained:
            self.run.other_failures[report.nodeid] = report.longreprtext[-2000:]

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self.run.exit_status = int(exitstatus)
        if self.report_folder and not hasattr(self.config, "workerinput"):
            from neurop.report.page import write_report

            write_report(self.run, self.report_folder)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        run, line = self.run, terminalreporter.line
        if run.verdicts or run.unused_baselines:
            terminalreporter.section("neurop verdicts")
        for verdict in reversed(run.worst_first()):  # The worst end up nearest the prompt.
            terminalreporter.write(f"{verdict.status:<10} ", **{_COLOURS[verdict.tone]: True})
            line(f"{verdict.test} ({verdict.gate}, {verdict.device or 'no device'}): {verdict.summary}")
            for detail in verdict.details if verdict.tone != "bad" else ():  # A failure has shown its own.
                line(f"{'':<10} {detail}")
        for name in run.unused_baselines:
            line(f"unused baseline, which no test reads: {self.root / name}", yellow=True)
        if self.report_folder:
            line(f"neurop report: {self.report_folder / 'index.html'}")
