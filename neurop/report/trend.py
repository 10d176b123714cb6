"""Each number in a baseline over that file's git history."""

import contextlib
import json
import math
import statistics
from pathlib import Path
from typing import NamedTuple

from neurop import git
from neurop.report.verdict import Verdict


class Point(NamedTuple):
    label: str
    value: float


def _numbers(text: str) -> dict[str, float]:
    """Each metric's median over the seeds, or a program's measurements; nothing for an unreadable version."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        baseline = json.loads(text)
        if baseline["gate"] == "accuracy":
            return {name: float(statistics.median(errors)) for name, errors in baseline["metrics"].items()}
        return {name: float(value) for name, value in baseline["measured"].items()}
    return {}


def trends(verdict: Verdict) -> dict[str, list[Point]]:
    """Oldest first, ending with this run. Empty if the baseline was never committed."""
    history = git.versions(Path(verdict.baseline)) if verdict.baseline else []
    if not history:
        return {}
    series: dict[str, list[Point]] = {}
    for label, numbers in [
        *((label, _numbers(text)) for label, text in history),
        ("this run", verdict.measured),
    ]:
        for name, value in numbers.items():
            if math.isfinite(value) and value >= 0:
                series.setdefault(name, []).append(Point(label, value))
    return series
