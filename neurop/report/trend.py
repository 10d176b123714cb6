"""Each number in a baseline over that file's git history: the changes that were accepted."""

import contextlib
import json
import math
import statistics
from pathlib import Path

from neurop import git
from neurop.report.verdict import THIS_RUN, Run

# Seconds from two machines cannot be compared, so time is followed as the product of the accepted ratios.
_SAME_ON_ANY_MACHINE = ("flops", "temporary_bytes")


def add_trends(run: Run) -> None:
    """Oldest first, ending with this run. A baseline that was never committed has none."""
    folders = {Path(verdict.baseline).parent for verdict in run.verdicts if verdict.baseline}
    versions = {folder: git.versions(folder, "*.json") for folder in folders}
    for verdict in run.verdicts:
        path = Path(verdict.baseline)
        if not (history := versions.get(path.parent, {}).get(path.name)):
            continue
        now = verdict.measured if verdict.gate == "accuracy" else _timing(verdict.measured, verdict.chained())
        for label, numbers in [*((label, _numbers(text)) for label, text in history), (THIS_RUN, now)]:
            for name, value in numbers.items():
                if math.isfinite(value) and value >= 0:
                    verdict.trends.setdefault(name, {})[label] = value


def _numbers(text: bytes) -> dict[str, float]:
    """Each metric's median over the seeds, or a timing's figures; nothing for an unreadable version."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        baseline = json.loads(text)
        if baseline["gate"] == "accuracy":
            return {name: float(statistics.median(errors)) for name, errors in baseline["metrics"].items()}
        return _timing(baseline["measured"], baseline.get("drift", 1))
    return {}


def _timing(measured: dict[str, float], chained: float | None) -> dict[str, float]:
    numbers = {name: float(measured[name]) for name in _SAME_ON_ANY_MACHINE if name in measured}
    return numbers if chained is None else {"time": float(chained)} | numbers
