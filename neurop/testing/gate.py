"""What both gates share: one verdict for each test, raised inside that test."""

import functools
import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pytest

from neurop import git
from neurop.files import write_json
from neurop.report.verdict import Verdict
from neurop.testing import environment, history, project, side, store
from neurop.testing.baselines import FORMAT, Baseline
from neurop.testing.checkout import Checkout
from neurop.testing.store import GateError, invalid

Stored = TypeVar("Stored", bound=Baseline)


class Gate:
    name: ClassVar[str]

    def __init__(self, item: pytest.Item) -> None:
        self.item, self.config = item, item.config
        self.updating: bool = self.config.option.neurop_update
        self.baselines = project.baseline_root(self.config)
        self.path = store.path_of(self.baselines, self.name, project.test_name(item))
        self.verdict = Verdict(item.nodeid, self.name)
        self.called = False
        # Set where this process is one side of another's comparison with a commit, and judges nothing itself.
        self.side: Any = self.config.pluginmanager.get_plugin(side.NAME)
        self._baseline_environment: dict[str, Any] | None = None

    @functools.cached_property
    def tree(self) -> Path | None:
        return git.top(self.item.path.parent)

    @functools.cached_property
    def against(self) -> tuple[Path, str] | None:
        revision = self.config.option.neurop_against
        if revision and not self.tree:
            raise invalid(f"--neurop-against needs git, but {self.item.path} lies in no repository")
        return (self.tree, git.resolve(self.tree, revision)) if revision and self.tree else None

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Run a gate's body, and turn a `GateError` into the test's failure."""
        __tracebackhide__ = True
        verdict = self.verdict
        try:
            if self.called:
                raise invalid(f"{self.name}_regression was called twice; parametrize the test instead")
            self.called = True
            verdict.environment = environment.describe(self.config.stash[project.ROOT])
            verdict.device = verdict.environment["device"]
            try:
                yield
            finally:
                verdict.environment |= environment.frameworks()
        except GateError as error:
            self.decide(error.status, error.summary)
            if self._baseline_environment is not None:
                changes = environment.differences(self._baseline_environment, verdict.environment)
                verdict.details.append(f"changed in the environment: {'; '.join(changes) or 'nothing'}")
            if error.acceptable and not self.against:
                verdict.details.append(f"to accept the change: {self._update_command()}")
            raise pytest.fail.Exception(verdict.message(), pytrace=False) from None
        except BaseException as error:
            self.decide("crashed", repr(error)[:300])
            raise
        if verdict.status == "improved" and not self.against:
            verdict.details.append(f"the baseline is stale; to keep the gain: {self._update_command()}")

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        """In an update, a failure that the update cures is only noted."""
        try:
            yield
        except GateError as error:
            if not (self.updating and error.acceptable):
                raise
            self.decide(error.status, error.summary)

    def decide(self, status: str, summary: str) -> None:
        self.verdict.status, self.verdict.summary = status, summary

    def read(self, kind: type[Stored]) -> Stored:
        baseline = kind.parse(store.read_bytes(self.path, store.MOST_JSON_BYTES, self.against), self.path)
        owner = self._anchor / (baseline.file or self.item.path)
        if owner.exists() and not owner.samefile(self.item.path):
            raise invalid(
                f"{self.path.name} belongs to the test of the same name in {owner}; "
                "run both with one --rootdir, or give each its own --neurop-baselines"
            )
        self.verdict.baseline = str(self.path)
        self._baseline_environment = baseline.environment
        return baseline

    def write(self, kind: type[Baseline], **fields: Any) -> None:
        """Replace the baseline, and say what the verdict on the old one was."""
        verdict = self.verdict
        baseline = kind(
            format=FORMAT,
            gate=self.name,
            test=project.test_name(self.item),
            file=project.relative(self.item.path.resolve(), self._anchor),
            accepted={
                each.name: round(each.ratio, 4) for each in verdict.comparisons if each.ratio < math.inf
            },
            environment=verdict.environment | environment.frameworks(),
            **fields,
        )
        write_json(self.path, baseline.model_dump())
        verdict.baseline = str(self.path)
        if verdict.status != "missing baseline":
            verdict.details.insert(0, f"accepted: {verdict.status}: {verdict.summary}")
        self.decide("updated", f"wrote {self.path.parent.name}/{self.path.name}")

    def reference_commit(self) -> str | None:
        """The commit whose code the baseline stands for; None while git does not hold the baseline."""
        return self.against[1] if self.against else history.last_commit(self.tree, self.path)

    def checkout(self, commit: str) -> Checkout | None:
        """The commit's files, or None if they are the working tree's."""
        assert self.tree
        if history.is_checked_out(self.tree, commit, self.baselines):
            return None
        return Checkout.of(self.config, self.tree, commit)

    @property
    def _anchor(self) -> Path:
        return project.anchor(self.tree, self.baselines)

    def _update_command(self) -> str:
        file = project.relative(self.item.path, self.config.invocation_params.dir)
        words = ["pytest", f"{file}::{project.name_in_file(self.item)}", "--neurop-update"]
        for option in ("--config-file", "--rootdir", "--neurop-baselines", "--neurop-device"):
            if value := self.config.getoption(option):
                words.append(f"{option}={value}")
        return shlex.join(words)


def checked_number(name: str, value: Any) -> float:
    """`value` as a float, if it is one finite number that is not negative."""
    try:
        number = float(value.item() if hasattr(value, "requires_grad") else value)
    except (TypeError, ValueError, RuntimeError):
        raise invalid(f"{name} must be one number, got {value!r:.60}") from None
    if not 0 <= number < math.inf:
        raise invalid(f"{name} is {number}; it must be finite and not negative")
    return number
