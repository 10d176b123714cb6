"""What both gates share: one verdict for each test, raised inside that test."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from neurop.files import write_json
from neurop.report.verdict import Verdict
from neurop.testing import environment, store
from neurop.testing.plugin import PROJECT_ROOT, baseline_root, test_name
from neurop.testing.store import GateError


class Gate:
    def __init__(self, item: pytest.Item, gate: str) -> None:
        self.item = item
        self.updating: bool = item.config.getoption("neurop_update")
        self.path = store.path_of(baseline_root(item.config), gate, test_name(item))
        self.verdict = Verdict(item.nodeid, gate)
        self.called = False
        self._baseline_environment: dict[str, Any] | None = None

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Run a gate's body, and turn a `GateError` into the test's failure."""
        __tracebackhide__ = True
        verdict = self.verdict
        try:
            if self.called:
                raise invalid(f"{verdict.gate}_regression was called twice; parametrize the test instead")
            self.called = True
            verdict.environment = environment.describe(self.item.config.stash[PROJECT_ROOT])
            verdict.device = verdict.environment["device"]
            yield
        except GateError as error:
            self.decide(error.status, error.summary)
            if self._baseline_environment is not None:
                changes = environment.differences(self._baseline_environment, verdict.environment)
                verdict.details.append(f"changed in the environment: {'; '.join(changes) or 'nothing'}")
            if error.acceptable:
                verdict.details.append(f"to accept the change: {self.update_command()}")
            message = "\n".join([f"{verdict.status}: {verdict.summary}", *verdict.details])
            raise pytest.fail.Exception(message, pytrace=False) from None

    def decide(self, status: str, summary: str) -> None:
        self.verdict.status, self.verdict.summary = status, summary
        if status == "improved":
            self.verdict.details.append(f"the baseline is stale; to keep the gain: {self.update_command()}")

    def read(self, layout: dict[str, Any]) -> dict[str, Any]:
        baseline = store.read(self.path, layout)
        self.verdict.baseline = str(self.path)
        self._baseline_environment = baseline["environment"]
        return baseline

    def write(self, **fields: Any) -> None:
        header = {"format": store.FORMAT, "gate": self.verdict.gate, "test": test_name(self.item)}
        write_json(self.path, {**header, **fields, "environment": self.verdict.environment})
        self.verdict.baseline = str(self.path)
        self.decide("updated", f"wrote {self.path.parent.name}/{self.path.name}")

    def update_command(self) -> str:
        config = self.item.config
        file = os.path.relpath(self.item.path, config.invocation_params.dir)
        words = ["pytest", f"{file}::{self.item.nodeid.partition('::')[2]}", "--neurop-update"]
        for option in ("--neurop-baselines", "--neurop-device"):
            if config.getoption(option):
                words.append(f"{option}={config.getoption(option)}")
        return shlex.join(words)


def invalid(summary: str) -> GateError:
    return GateError("invalid", summary, acceptable=False)


def checked_number(name: str, value: Any) -> float:
    """`value` as a float, if it is one finite number that is not negative."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise invalid(f"{name} must be one number, got {value!r:.60}") from None
    if not 0 <= number < float("inf"):
        raise invalid(f"{name} is {number}; it must be finite and not negative")
    return number
