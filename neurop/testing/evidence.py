"""One metric's values over the seeds, against the baseline's: the evidence that the accuracy gate weighs."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from neurop.report.verdict import Comparison

# One-sided. The bar for "regressed" is the higher, since each metric and each look at more seeds may try it.
CONFIDENCE_OF_LOSS, CONFIDENCE_OF_PASS = 0.995, 0.975
DIVERGED = 3.0
COLLAPSED = 5.0


class Metric(NamedTuple):
    name: str
    tolerance: float
    floor: float
    sign: int  # -1 where higher is better.

    def losses(self, values: list[float]) -> np.ndarray:
        """Logarithms that rise as the metric gets worse. That of zero is infinite."""
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, self.floor)) * self.sign

    def changes(self, old: list[float], new: list[float]) -> np.ndarray:
        before, after = self.losses(old), self.losses(new)
        return np.subtract(after, before, out=np.zeros(len(old)), where=after != before)

    def compare(self, seeds: list[int], old: list[float], new: list[float]) -> Comparison:
        """The geometric mean of the seeds' ratios, with Student's bounds where there are several."""
        changes, interval = self.changes(old, new), None
        mean = math.inf if changes.max() == math.inf else float(changes.mean())
        if len(seeds) > 1 and math.isfinite(mean):
            error = changes.std(ddof=1) / math.sqrt(len(seeds))
            below, above = error * stdtrit(len(seeds) - 1, [CONFIDENCE_OF_LOSS, CONFIDENCE_OF_PASS])
            interval = _ratio(mean - below), _ratio(mean + above)
        return Comparison(self.name, _ratio(mean), 1 + self.tolerance, interval, seeds, old, new, self.sign)

    def alarm(self, comparison: Comparison, stored: list[float]) -> tuple[str, str] | None:
        """A status and its reason, for what no mean should be allowed to smooth over."""
        known, after = self.losses(stored + comparison.old), self.losses(comparison.new)
        changes = self.changes(comparison.old, comparison.new)
        if after.max() > known.max() + math.log(DIVERGED):
            seed = comparison.seeds[after.argmax()]
            return "regressed", f"seed {seed} is over {DIVERGED:g}x as bad as the baseline's worst"
        fallen = changes.min() == -math.inf or after.min() < known.min() - math.log(COLLAPSED)
        if comparison.ratio <= comparison.limit and (fallen or comparison.ratio < 1 / COLLAPSED):
            return "suspicious", f"a gain of over {COLLAPSED:g}x often means that test data has leaked"
        return None

    def seeds_to_decide(self, comparison: Comparison) -> int:
        """About how many would bring the upper bound within one tolerance of the mean."""
        spread = self.changes(comparison.old, comparison.new).std(ddof=1)
        needed = (2 * spread / math.log1p(max(self.tolerance, 1e-3))) ** 2
        return max(math.ceil(needed), 2 * len(comparison.seeds))


def _ratio(logarithm: float) -> float:
    return math.inf if logarithm > 700 else math.exp(logarithm)  # exp overflows at 710.
