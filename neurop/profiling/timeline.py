"""Where the time of a call goes, read from the profilers of JAX and PyTorch."""

import bisect
import functools
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from neurop.errors import InputError
from neurop.profiling import hlo
from neurop.profiling.program import Compiled, current_device, scopes_in_cache_key
from neurop.profiling.scopes import ROOT, Scopes
from neurop.profiling.timer import Call

UNNAMED, MODEL = "(unnamed)", "(model)"
MOST_CALLS = 40
_CALL, WORK = "neurop call", "neurop work"

Usage = dict[tuple[str, str], np.ndarray]
"""Seconds, FLOPs and bytes moved in one call, for each path and direction."""


class Span(NamedTuple):
    start: float  # In nanoseconds.
    end: float
    layer: tuple[str, str]
    depth: float  # Only the deepest of the open spans count.
    flops: float = 0
    moved_bytes: float = 0


def layer_seconds(subject: Compiled | Call, seconds: float = 0.5) -> dict[str, float]:
    """Each layer's own seconds in one call of a program or of host code, under the profiler."""
    usage = measure(subject, Scopes(), seconds)
    name = row_names(path for path, _ in usage)
    totals: dict[str, float] = defaultdict(float)
    for (path, _), costs in usage.items():
        totals[name[path]] += float(costs[0])
    return dict(totals)


def row_names(paths: Iterable[str]) -> dict[str, str]:
    """Paths start at the model, or with its variable's name where a function calls several."""
    split = {path: path.split("/") for path in paths}
    several = len({level for levels in split.values() for level in levels if level.startswith(ROOT)}) > 1
    return {
        path: "/".join(level.removeprefix(ROOT) for level in levels if several or not level.startswith(ROOT))
        or (MODEL if path else UNNAMED)
        for path, levels in split.items()
    }


def measure(subject: Compiled | Call, scopes: Scopes, seconds: float) -> Usage:
    if isinstance(subject, Compiled):
        return _in_jax(subject.call, seconds, subject.call.function.as_text())  # type: ignore[attr-defined]
    with ExitStack() as stack:
        for context in (scopes.of_jax, scopes_in_cache_key, *[scopes.of_torch] * ("torch" in sys.modules)):
            stack.enter_context(context())
        subject.timed()
        return in_torch(subject, seconds) if scopes.saw_torch else _in_jax(subject, seconds, None)


def _repeat(call: Call, seconds: float, annotate: Any) -> None:
    deadline = time.perf_counter() + seconds
    for done in range(1, MOST_CALLS + 1):
        arguments = call.arguments()
        with annotate(_CALL):
            result = call.wait_for(*arguments)
        del result  # Off the clock, as in the timer.
        if done >= 3 and time.perf_counter() > deadline:
            break


def _in_jax(call: Call, seconds: float, text: str | None) -> Usage:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    call.timed()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            _repeat(call, seconds, jax.profiler.TraceAnnotation)
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    calls, ends, programs = [], defaultdict(list), defaultdict(list)
    for event in (event for plane in data.planes for line in plane.lines for event in line.events):
        if event.name == _CALL:
            calls.append((event.start_ns, event.end_ns))
        elif event.name.startswith("end: "):
            ends[event.name.removeprefix("end: ")].append(event.start_ns)
        elif "hlo_op" in (stats := dict(event.stats)):
            program = stats.get("hlo_module"), stats.get("program_id")
            programs[program].append((stats["hlo_op"], event.start_ns, event.end_ns))
    for times in ends.values():
        times.sort()
    spans = []
    for (module, _), events in programs.items():
        names = {name for name, _, _ in events}
        texts = [text] if text else _live_programs(module)
        operations = next((each for each in map(hlo.operations, texts) if names <= each.keys()), {})
        costs = {name: _costs(operations[name]) for name in names & operations.keys()}
        for name, start, end in events if operations else []:
            # An operation that hands its work to other threads ends later, with a mark of its own.
            marks = ends[name][(first := bisect.bisect_left(ends[name], start)) : first + 1]
            operation = operations[name]
            depth = start if operation.is_traced_inside else np.inf
            spans.append(
                Span(start, max([end, *marks]), operation.layer or ("", "forward"), depth, *costs[name])
            )
    return _mean_call(calls, spans)


def _costs(operation: hlo.Operation) -> tuple[float, float]:
    return (0, 0) if operation.is_traced_inside else (operation.flops(), operation.moved_bytes())


def _live_programs(name: Any) -> Iterator[str]:
    """Newest first, so those with scopes come before those that host code compiled without them."""
    for executable in current_device().client.live_executables():
        yield from (module.to_string() for module in executable.hlo_modules() if module.name == name)


def in_torch(call: Call, seconds: float) -> Usage:
    """Call it inside `Scopes.of_torch`. A backward operation has the sequence number of its forward one."""
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized() and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1":
        raise InputError("on a GPU, PyTorch's layers can be timed only with CUDA_LAUNCH_BLOCKING=1")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or it prints a line at each start and stop.
    with torch.autograd.profiler.profile(use_kineto=True) as profiler:
        _repeat(call, seconds, torch.profiler.record_function)
    calls, spans = [], []
    paths: dict[int, str] = {}
    enclosing = [Span(0, np.inf, ("", "forward"), 0)]
    for event in sorted(profiler.kineto_results.events(), key=lambda each: (each.start_ns(), -each.end_ns())):
        name, start, end = event.name(), event.start_ns(), event.end_ns()
        while enclosing[-1].end <= start:
            enclosing.pop()
        path, direction = layer = enclosing[-1].layer
        if name == _CALL:
            calls.append((start, end))
        elif name.startswith(WORK):
            spans.append(Span(start, start, layer, 0, *map(float, name.split()[-2:])))
        elif name.startswith("autograd::engine::evaluate_function"):
            # A node without a number adds a gradient to its weight, right after the node that made it.
            source = paths.get(event.sequence_nr(), spans[-1].layer[0] if spans else "")
            enclosing.append(Span(start, end, (source, "backward"), len(enclosing)))
            spans.append(enclosing[-1])
        elif event.is_user_annotation():
            enclosing.append(Span(start, end, (f"{path}/{name}".lstrip("/"), direction), len(enclosing)))
            spans.append(enclosing[-1])
        elif direction == "forward" and event.sequence_nr() >= 0:
            paths[event.sequence_nr()] = path
    return _mean_call(calls, spans)


def _mean_call(calls: list[tuple[float, float]], spans: list[Span]) -> Usage:
    """Over the faster half of the calls, since noise only adds."""
    spans.sort()
    starts = [span.start for span in spans]
    kept = sorted(calls, key=lambda call: call[1] - call[0])[: (len(calls) + 1) // 2]
    usage: Usage = defaultdict(functools.partial(np.zeros, 3))
    for start, end in kept:
        inside = spans[bisect.bisect_left(starts, start) : bisect.bisect_right(starts, end)]
        for span in inside:
            usage[span.layer][1:] += span.flops, span.moved_bytes
        for layer, nanoseconds in own_times(inside, start, end).items():
            usage[layer][0] += nanoseconds / 1e9
    return {layer: costs / len(kept) for layer, costs in usage.items()}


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
