"""Timing in turn (A B B A), so that a machine's drift and noise fall on every contender alike."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from neurop.errors import InputError

CONFIDENCE = 0.99
FEWEST_ROUNDS = 8  # With fewer, even the range of the rounds is not a 99% interval for their median.
MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Call:
    """A function, and what makes its arguments off the clock (a donated array serves only once)."""

    function: Callable[..., Any]
    arguments: Callable[[], Sequence[Any]] = tuple

    def wait_for(self, *arguments: Any) -> Any:
        result = jax.block_until_ready(self.function(*arguments))
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return result

    def timed(self) -> tuple[float, Any]:
        """The seconds until every output of one call is ready, and the outputs."""
        arguments = self.arguments()
        start = time.perf_counter()
        result = self.wait_for(*arguments)
        return time.perf_counter() - start, result


def time_in_turn(
    contenders: Mapping[str, Callable[[], Any] | Call], *, seconds: float = 1.0, rounds: int = FEWEST_ROUNDS
) -> dict[str, np.ndarray]:
    """Each contender's seconds per call in each round, for at least `rounds` rounds and about `seconds`.

    A round calls the contenders in order and then in reverse. A first call, which may compile, is left out.
    """
    if not contenders or rounds < 1:
        raise InputError(f"timing needs a contender and a round, got {len(contenders)} and rounds={rounds}")
    calls = {name: call if isinstance(call, Call) else Call(call) for name, call in contenders.items()}
    for call in calls.values():
        call.timed()
    samples: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + seconds
    for done in itertools.count(1):
        for name in [*calls, *reversed(calls)]:
            samples[name].append(calls[name].timed()[0])
        if done >= rounds and (done >= MOST_ROUNDS or time.perf_counter() > deadline):
            break
    return {name: np.reshape(times, (-1, 2)).mean(axis=1) for name, times in samples.items()}


class Ratio(NamedTuple):
    median: float
    low: float
    high: float
    rounds: int


def paired_ratio(numerator: np.ndarray, denominator: np.ndarray) -> Ratio:
    """The median of the rounds' ratios, with its 99% sign-test interval, which assumes no distribution."""
    ratios = np.sort(np.divide(numerator, denominator))
    count = len(ratios)
    if count < FEWEST_ROUNDS:
        raise InputError(f"a {CONFIDENCE:.0%} interval needs at least {FEWEST_ROUNDS} rounds, got {count}")
    below = itertools.accumulate(math.comb(count, k) for k in range(count))
    outside = next(k for k, ways in enumerate(below) if 2 * ways / 2**count > 1 - CONFIDENCE) - 1
    return Ratio(float(np.median(ratios)), float(ratios[outside]), float(ratios[-1 - outside]), count)
