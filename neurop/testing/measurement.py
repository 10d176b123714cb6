"""Attempts against a timing's reference until they decide, and what they came to."""

import math
from typing import NamedTuple

import numpy as np

from neurop.profiling.timeline import UNNAMED
from neurop.profiling.timer import paired_ratio
from neurop.report.verdict import Comparison
from neurop.testing.references import Attempt, Reference

FIRST_CALL_LIMIT = 1.5
MOST_LAYERS = 8


class Cost(NamedTuple):
    label: str
    unit: str
    size_of_unit: float
    noise: float  # Growth up to this many units comes and goes with harmless changes.


COSTS = {
    "temporary_bytes": Cost("temporary memory", "MiB", 2**20, 1),
    "peak_bytes": Cost("peak memory", "MiB", 2**20, 32),
    "first_call_seconds": Cost("first call", "s", 1, 0.25),
}


class Measurement:
    """`time` and the costs that have `grown` past their limits, with a line of text for each by its name."""

    def __init__(self, reference: Reference, limit: float, memory_limit: float) -> None:
        self.reference, self.limit, self.memory_limit = reference, limit, memory_limit
        self.attempts: list[Attempt] = []
        self.texts: dict[str, str] = {}
        self.layers: dict[str, tuple[float, float]] = {}
        for seconds in reference.schedule:
            with reference.attempt(seconds) as attempt:
                self.attempts.append(attempt)
                self._weigh_time()
                self._weigh_costs()
                if self._is_over():
                    if self.time.conclusion() == "regressed":
                        self._find_layers(*attempt.layers())
                    break

    def _is_over(self) -> bool:
        """One attempt can pass but never fail."""
        made = len(self.attempts)
        if made == len(self.reference.schedule) or (made > 1 and self.low > self.limit):
            return True
        return made > 2 if self.grown else self.high <= self.limit

    def _weigh_time(self) -> None:
        times = np.hstack([attempt.times for attempt in self.attempts])
        ratio = paired_ratio(*times)
        slack = 1 + self.reference.bias / math.sqrt(len(self.attempts))
        self.low, self.high = ratio.low / slack, ratio.high * slack
        self.old_seconds = float(np.median(times[1]))
        self.time = Comparison("time", ratio.median, self.limit, (self.low, self.high))
        self.texts["time"] = (
            f"time {ratio.median:.3f}x that of {self.reference.name}: "
            f"{_change(self.old_seconds, self.old_seconds * ratio.median)} (99% interval "
            f"{self.low:.3f} to {self.high:.3f}, {ratio.rounds} rounds; limit {self.limit:.3g}x)"
        )

    def _weigh_costs(self) -> None:
        """Noise only adds to them, so a side's lowest figure counts."""
        self.grown: list[Comparison] = []
        for key, cost in COSTS.items():
            if not all(key in side for side in self.attempts[0].costs):
                continue
            new, old = (
                min(attempt.costs[side][key] for attempt in self.attempts) / cost.size_of_unit
                for side in (0, 1)
            )
            limit = self.memory_limit if key.endswith("bytes") else max(FIRST_CALL_LIMIT, self.limit)
            self.texts[cost.label] = f"{cost.label} {old:.3g} -> {new:.3g} {cost.unit} (limit {limit:.3g}x)"
            if new > max(old * limit, old + cost.noise):
                self.grown.append(Comparison(cost.label, new / old if old else math.inf, limit))

    def _find_layers(self, new: dict[str, float], old: dict[str, float]) -> None:
        """Those that grew most. The profiler gives their shares, and the rounds give the whole."""
        if not (new.keys() - {UNNAMED} and old.keys() - {UNNAMED}):
            return
        before = self.old_seconds / sum(old.values())
        after = self.old_seconds * self.time.ratio / sum(new.values())
        rows = {name: (before * old.get(name, 0), after * new.get(name, 0)) for name in old | new}
        grown = sorted(rows, key=lambda name: rows[name][0] - rows[name][1])
        self.layers = {name: rows[name] for name in grown[:MOST_LAYERS]}
        listed = [f"{name} {_change(*rows[name])}" for name in grown[:3] if rows[name][1] > rows[name][0]]
        self.texts = {"layers": f"grew most: {', '.join(listed)}"} | self.texts


def _change(old: float, new: float) -> str:
    return f"{1e3 * old:.4g} -> {1e3 * new:.4g} ms"
