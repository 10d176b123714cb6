"""A function's time in units of fixed work, which is comparable between runs on one kind of hardware."""

import numpy as np

from neurop.profiling import Call, time_in_turn

LIMIT = 1.5  # What the noise of this ratio supports: see docs/gates.md.
SECONDS = 0.5
ATTEMPTS = 6

_VALUES = np.linspace(1, 2, 2**15)
_SCRATCH = np.empty_like(_VALUES)


def _work() -> None:
    """Stored ratios depend on this staying as it is. It avoids JAX, whose slowdowns it has to reveal."""
    for _ in range(10):
        np.multiply(_VALUES, _VALUES, out=_SCRATCH)
        np.cumsum(_SCRATCH, out=_SCRATCH)


def ratio(call: Call) -> float:
    """Of each side's fastest round, since other load can only add time, and adds it unevenly."""
    times = time_in_turn({"function": call, "yardstick": _work}, seconds=SECONDS, rounds=2)
    return float(times["function"].min() / times["yardstick"].min())


def record(call: Call) -> float:
    return float(np.median([ratio(call) for _ in range(3)]))


def slowdown(call: Call, recorded: float) -> float:
    """Today's ratio over the recorded one. It exceeds the limit only if every attempt does."""
    best = float("inf")
    for _ in range(ATTEMPTS):
        best = min(best, ratio(call) / recorded)
        if best <= LIMIT:
            break
    return best
