"""Each metric's course over the runs of many commits, and where it stepped."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from neurop.report.verdict import THIS_RUN, Comparison, Run, Verdict

WIDTH, HEIGHT, MARGIN = 480, 90, 6
# Where a run compared nothing, and so names no limit.
USUAL_LIMITS = {"accuracy": 1.05, "timing": 1.1}


class Point(NamedTuple):
    run: int
    value: float
    low: float
    high: float
    step: float | None  # The ratio to the point before, if that is past the limit in either direction.


class Course:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self._last: dict[int | None, float] = {}

    def add(self, run: int, values: dict[int | None, float], spread: Sequence[float], limit: float) -> None:
        """`values` are by seed. Only shared seeds make a step, or a run with fewer would seem to be one."""
        median = statistics.median(values.values())
        pairs = [(self._last[seed], value) for seed, value in values.items() if seed in self._last]
        if self.points and not pairs:
            pairs = [(self.points[-1].value, median)]
        logs = [math.log(max(new, 1e-150) / max(old, 1e-150)) for old, new in pairs]
        change = sum(logs) / len(logs) if logs else 0
        step = math.exp(change) if abs(change) > math.log(limit) else None
        self.points.append(Point(run, median, min(spread), max(spread), step))
        self._last = values

    def drawn(self, runs: int) -> list[tuple[Point, float, float, float, float]]:
        """Each point with its x, and the y of its value, low and high end, on an axis from zero."""
        across = (WIDTH - 2 * MARGIN) / max(runs - 1, 1)
        up = (HEIGHT - 2 * MARGIN) / (self.top or 1)
        floor = HEIGHT - MARGIN
        return [
            (p, MARGIN + across * p.run, floor - up * p.value, floor - up * p.low, floor - up * p.high)
            for p in self.points
        ]

    @property
    def top(self) -> float:
        return max(point.high for point in self.points)


def courses(runs: Sequence[Run]) -> dict[str, dict[str, Course]]:
    """By test and metric. A timing's metric is "time", relative to its first baseline."""
    found: dict[str, dict[str, Course]] = {}
    chains: dict[str, _Chain] = {}
    for index, run in enumerate(runs):
        for verdict in run.verdicts:
            is_timing = verdict.gate == "timing"
            samples = (
                chains.setdefault(verdict.test, _Chain()).follow(verdict) if is_timing else _errors(verdict)
            )
            for name, values, spread, limit in samples:
                if all(0 <= value < math.inf for value in spread):
                    course = found.setdefault(verdict.test, {}).setdefault(name, Course())
                    course.add(index, values, spread, limit)
    return found


_Samples = Iterator[tuple[str, dict[int | None, float], Sequence[float], float]]


def _errors(verdict: Verdict) -> _Samples:
    compared = {each.name: each for each in verdict.comparisons if each.new}
    for name, each in compared.items():
        yield name, dict(zip(each.seeds, each.new, strict=False)), each.new, max(each.limit, 1)
    for name in verdict.measured.keys() - compared.keys():
        yield name, {None: verdict.measured[name]}, [verdict.measured[name]], USUAL_LIMITS["accuracy"]


class _Chain:
    """A report of neurop 0.1 lacks the accepted ratios. Its new baseline starts where the last run stood."""

    def __init__(self) -> None:
        self.baseline, self.drift, self.level = "", 1.0, 1.0

    def follow(self, verdict: Verdict) -> _Samples:
        commits = [label for label in next(iter(verdict.trends.values()), {}) if label != THIS_RUN]
        if verdict.drift is not None:
            self.drift = verdict.drift
        elif commits and commits[-1] != self.baseline:
            self.baseline, self.drift = commits[-1], self.level
        if (ratio := verdict.time_ratio()) is not None:
            time = (
                verdict.comparisons[0] if verdict.comparisons else Comparison("", 1, USUAL_LIMITS["timing"])
            )
            self.level = self.drift * ratio
            spread = [self.drift * end for end in time.interval or (ratio,)]
            yield "time", {None: self.level}, [self.level, *spread], max(time.limit, 1)
