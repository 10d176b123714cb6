"""The timing gate: today's program against the stored one, in turn, in one process."""

import contextlib
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pytest

from neurop.files import atomic_write
from neurop.profiling import Call, Ratio, paired_ratio, time_in_turn
from neurop.profiling.program import Compiled
from neurop.report.verdict import Comparison
from neurop.testing import store, yardstick
from neurop.testing.exported import Program
from neurop.testing.gate import Gate, checked_number, invalid
from neurop.testing.store import GateError
from neurop.testing.subject import Subject

TOLERANCE = 0.10
MEMORY_TOLERANCE = 0.25
LEAST_MEMORY_GROWTH = 2**20  # Smaller temporaries come and go with harmless changes in fusion.
MOST_PROGRAM_BYTES = 16 * 2**20
ATTEMPT_SECONDS = (0.7, 1.0, 2.0, 4.0)
TABLE_SECONDS = 0.25

LAYOUT = {
    "arguments": [str],
    "program": str | None,
    "donated": [int],
    "yardsticks": {str: {"ratio": float, "cores": float, "jax": str}},
}


class TimingGate(Gate):
    def __init__(self, item: pytest.Item, benchmark: Any) -> None:
        super().__init__(item, "timing")
        self.benchmark = benchmark

    def __call__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        tolerance: float = TOLERANCE,
        memory_tolerance: float = MEMORY_TOLERANCE,
        host: bool = False,
    ) -> Any:
        """Judge the time and temporary memory of `function(*arguments)`, jitted, and return its result.

        The arguments' arrays are the program's inputs and their other leaves are constants. With `host`,
        the function is called as it is, Python and all, and is judged against the yardstick alone.
        """
        __tracebackhide__ = True
        with self.judging():
            limit = 1 + checked_number("tolerance", tolerance)
            memory_limit = 1 + checked_number("memory_tolerance", memory_tolerance)
            if not callable(function):
                raise invalid(
                    f"pass a function and its arguments, not its result ({type(function).__name__})"
                )
            subject = Subject(function, arguments, host)
            if not subject.program:
                self.verdict.details.append(f"host code, so only the yardstick applies ({subject.why_host})")
            result = self._run_for_table(subject)
            option = self.item.config.getoption
            if self.updating:
                self._update(subject)
            # Not `benchmark.disabled`: xdist sets that too, and would turn the gate off unasked.
            elif option("benchmark_disable") and not option("benchmark_enable"):
                self.decide("not judged", "ran once, because of --benchmark-disable")
            else:
                self._judge(subject, limit, memory_limit)
        return result

    def _run_for_table(self, subject: Subject) -> Any:
        """Fill pytest-benchmark's table and JSON. These seconds are recorded, never judged."""
        call, compiled, measured = subject.call, subject.compiled, self.verdict.measured
        seconds, result = call.timed()
        if compiled:
            result = subject.flat.result(result)
            for name in ("compile_seconds", "flops", "temporary_bytes"):
                measured[name] = getattr(compiled, name)
        self.benchmark.extra_info.update(measured, device=self.verdict.device)
        if self.benchmark.enabled:
            rounds = int(np.clip(TABLE_SECONDS / seconds, 3, 200))
            self.benchmark.pedantic(call.wait_for, setup=lambda: (call.arguments(), {}), rounds=rounds)
            measured["seconds"] = statistics.median(self.benchmark.stats.stats.data)
        return result

    def _update(self, subject: Subject) -> None:
        config = self.item.config
        if (
            self.verdict.device == "gpu"
            and hasattr(config, "workerinput")
            and not config.option.neurop_device
        ):
            self.decide("not judged", "the CPU's test writes this baseline; add --neurop-device gpu")
            return
        data = subject.program.serialize() if subject.program else b""
        if len(data) > MOST_PROGRAM_BYTES:
            raise invalid(
                f"the program takes {len(data) >> 20} MiB, over the limit of {MOST_PROGRAM_BYTES >> 20} "
                "MiB; pass large arrays as arguments, since a closure's are stored in it"
            )
        fields: dict[str, Any] = {"arguments": subject.signature, "program": None, "donated": []}
        if subject.program:
            fields |= {"program": store.digest(data), "donated": list(subject.program.donated)}
        yardsticks = {}
        with contextlib.suppress(GateError):  # Other hardware's ratios hold for as long as the program does.
            old = store.read(self.path, LAYOUT)
            if all(old[name] == value for name, value in fields.items()):
                yardsticks = old["yardsticks"]
        here = self.verdict.environment
        yardsticks[here["hardware"]] = {**yardstick.record(subject.call), "jax": here["jax"]}
        # The program's name holds its hash, so writing the JSON switches from one whole pair to the next.
        program_path = self._program_path(store.digest(data))
        if data:
            with atomic_write(program_path) as file:
                file.write(data)
        self.write(**fields, measured=self.verdict.measured, yardsticks=yardsticks)
        for stale in set(self.path.parent.glob(self._program_path("*").name)) - {program_path}:
            stale.unlink()

    def _program_path(self, digest: str) -> Path:
        return self.path.with_suffix(f".{digest[:8]}.jaxexport")

    def _judge(self, subject: Subject, limit: float, memory_limit: float) -> None:
        baseline = self.read(LAYOUT)
        if changes := subject.changed_arguments(baseline["arguments"]):
            raise GateError("mismatch", f"the arguments' shapes changed: {changes}")
        if bool(baseline["program"]) != bool(subject.program):
            now = "can now be exported" if subject.program else f"is now host code ({subject.why_host})"
            raise GateError("mismatch", f"the function {now}, unlike its baseline")
        if subject.program and subject.compiled:
            if old := self._stored_if_different(baseline, subject.program, subject.flat.arrays):
                self._judge_program(subject.compiled, old, limit, memory_limit)
            else:
                self.decide("unchanged", "the program is identical to the baseline")
        self._judge_yardstick(subject, baseline["yardsticks"])

    def _stored_if_different(
        self, baseline: dict[str, Any], program: Program, arrays: Any
    ) -> Compiled | None:
        path = self._program_path(baseline["program"])
        data = store.read_bytes(path, MOST_PROGRAM_BYTES)
        if store.digest(data) != baseline["program"]:
            raise store.corrupt(path, f"its hash is not the one in {self.path.name}")
        try:
            stored = Program.load(data, baseline["donated"])
            return None if stored.identity() == program.identity() else stored.compile(arrays)
        except Exception as error:  # The bytes are as they were written, so it is JAX that has moved on.
            raise GateError(
                "expired",
                f"JAX {jax.__version__} cannot load what JAX {baseline['environment'].get('jax')} stored; "
                f"it loads programs up to six months old, and few from later versions ({error!s:.200})",
            ) from None

    def _judge_program(self, new: Compiled, old: Compiled, limit: float, memory_limit: float) -> None:
        ratio = compare(new.call, old.call, limit)
        self.verdict.comparisons.append(Comparison("time", ratio.median, limit, (ratio.low, ratio.high)))
        time = (
            f"time {ratio.median:.3f}x the stored program's (99% interval {ratio.low:.3f} to "
            f"{ratio.high:.3f}, {ratio.rounds} rounds; limit {limit:.3g}x)"
        )
        before, after = old.temporary_bytes, new.temporary_bytes
        memory = f"temporary memory {before:,} -> {after:,} bytes (limit {memory_limit:.3g}x)"
        flops = f"FLOPs {old.flops:.4g} -> {new.flops:.4g} (not judged)"
        slower = ratio.median > limit and ratio.low > 1
        larger = after > max(before * memory_limit, before + LEAST_MEMORY_GROWTH)
        summary, other = (memory, time) if larger and not slower else (time, memory)
        self.verdict.details.append(f"{other}; {flops}")
        if slower or larger:
            raise GateError("regressed", summary)
        status = "inconclusive" if ratio.high > limit else "improved" if ratio.high < 1 / limit else "passed"
        self.decide(status, summary)

    def _judge_yardstick(self, subject: Subject, yardsticks: dict[str, Any]) -> None:
        here = self.verdict.environment
        recorded = yardsticks.get(here["hardware"])
        if not recorded or not recorded["ratio"]:
            summary = f"no yardstick ratio is stored for {here['hardware']}"
            if subject.program:
                self.verdict.details.append(f"yardstick: no comparable baseline for {here['hardware']}")
            else:
                self.decide("no comparable baseline", f"{summary}; to record one: {self.update_command()}")
            return
        if subject.program and recorded["jax"] == here["jax"]:
            return  # The stored program has given a sharper verdict, and there is no upgrade to look for.
        slowdown, limit = yardstick.slowdown(subject.call, recorded)
        self.verdict.comparisons.append(Comparison("yardstick", slowdown, limit))
        summary = (
            f"time against the yardstick {slowdown:.2f}x that recorded with JAX {recorded['jax']} "
            f"({recorded['ratio']:.3g} -> {recorded['ratio'] * slowdown:.3g}; limit {limit}x)"
        )
        if slowdown > limit:
            raise GateError("regressed", summary)
        if subject.program:
            self.verdict.details.append(summary)
        else:
            self.decide("improved" if slowdown < 1 / limit else "passed", summary)


def compare(new: Call, old: Call, limit: float) -> Ratio:
    """Add rounds until the interval is on one side of the limit. One attempt can pass but never fail."""
    times = np.empty((2, 0))
    for attempt, seconds in enumerate(ATTEMPT_SECONDS):
        times = np.hstack([times, list(time_in_turn({"new": new, "old": old}, seconds=seconds).values())])
        ratio = paired_ratio(*times)
        if ratio.high <= limit or (attempt and ratio.low > limit):
            break
    return ratio
