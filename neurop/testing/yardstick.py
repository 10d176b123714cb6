"""A function's time in units of fixed work, which is comparable between runs on one kind of hardware."""

import time

import numpy as np

from neurop.profiling import Call, time_in_turn

# What the noise of the ratio supports: a busy neighbour slows threaded work, but not the yardstick.
SERIAL_LIMIT, THREADED_LIMIT = 1.5, 2.5
SECONDS = 0.4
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


def record(call: Call) -> dict[str, float]:
    """The ratio, and how many cores the function keeps busy."""
    typical = float(np.median([ratio(call) for _ in range(3)]))
    processor, wall = time.process_time(), time.perf_counter()
    time_in_turn({"function": call}, seconds=SECONDS / 2, rounds=1)
    return {"ratio": typical, "cores": (time.process_time() - processor) / (time.perf_counter() - wall)}


def slowdown(call: Call, recorded: dict[str, float]) -> tuple[float, float]:
    """Today's ratio over the recorded one, and its limit. That is exceeded only if every attempt does so."""
    best, limit = float("inf"), THREADED_LIMIT if recorded["cores"] > 1.1 else SERIAL_LIMIT
    for _ in range(ATTEMPTS):
        best = min(best, ratio(call) / recorded["ratio"])
        if best <= limit:
            break
    return best, limit
