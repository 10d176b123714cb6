"""From a profiler's spans of time to each layer's own part of a call."""

import bisect
import functools
import time
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from neurop.profiling.timer import Call

MOST_CALLS = 40
CALL = "neurop call"

Usage = dict[tuple[str, str], np.ndarray]
"""Seconds, FLOPs and bytes moved in one call, for each path and direction."""


class Span(NamedTuple):
    start: float  # In nanoseconds.
    end: float
    layer: tuple[str, str]
    depth: float  # Only the deepest of the open spans count.
    flops: float = 0
    moved_bytes: float = 0


def repeat(call: Call, seconds: float, annotate: Any) -> None:
    deadline = time.perf_counter() + seconds
    for done in range(1, MOST_CALLS + 1):
        arguments = call.arguments()
        with annotate(CALL):
            result = call.wait_for(*arguments)
        del result  # Off the clock, as in the timer.
        if done >= 3 and time.perf_counter() > deadline:
            break


def mean_call(calls: list[tuple[float, float]], spans: list[Span]) -> Usage:
    """Over the faster half of the calls, since noise only adds."""
    spans.sort()
    starts = [span.start for span in spans]
    kept = sorted(calls, key=lambda call: call[1] - call[0])[: (len(calls) + 1) // 2]
    usage: Usage = defaultdict(functools.partial(np.zeros, 3))
    usage |= {span.layer: np.zeros(3) for span in spans if span.flops}  # In the order of their work.
    for start, end in kept:
        inside = spans[bisect.bisect_left(starts, start) : bisect.bisect_right(starts, end)]
        for span in inside:
            usage[span.layer][1:] += span.flops / len(kept), span.moved_bytes / len(kept)
        for layer, nanoseconds in own_times(inside, start, end).items():
            usage[layer][0] += nanoseconds / 1e9 / len(kept)
    return usage


def own_times(spans: list[Span], start: float, end: float) -> dict[tuple[str, str], float]:
    """Each moment is shared equally among the deepest spans that are open, whatever their threads."""
    edges = [(min(edge, end), index) for index, span in enumerate(spans) for edge in span[:2]]
    times: dict[tuple[str, str], float] = defaultdict(float)
    running: set[int] = set()
    for moment, index in [*sorted(edges), (end, -1)]:
        deepest = max((spans[each].depth for each in running), default=0)
        layers = [spans[each].layer for each in running if spans[each].depth == deepest] or [("", "forward")]
        for layer in layers:
            times[layer] += (moment - start) / len(layers)
        running ^= {index}
        start = moment
    return times
