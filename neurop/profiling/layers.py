"""The cost of each of a model's layers, forward and backward, beside that of the whole."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from neurop.errors import InputError
from neurop.files import PathLike, atomic_write
from neurop.profiling.device import Ceilings, ceilings
from neurop.profiling.program import Compiled, FlatFunction, compile_flat, donated_inputs
from neurop.profiling.timer import time_in_turn

Layer = tuple[Callable[..., Any], Sequence[Any]]


@dataclass(frozen=True)
class Cost:
    seconds: float
    compile_seconds: float
    flops: float
    temporary_bytes: int
    moved_bytes: int
    matrix_share: float
    memory_share: float
    has_loop: bool


@dataclass(frozen=True)
class LayerCost:
    forward: Cost
    backward: Cost | None


@dataclass(frozen=True)
class Profile:
    layers: dict[str, LayerCost]
    whole: LayerCost | None
    ceilings: Ceilings

    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON."""
        return dataclasses.asdict(self)


def profile(
    layers: Mapping[str, Layer], whole: Layer | None = None, *, backward: bool = True, seconds: float = 0.3
) -> Profile:
    """Compile and time each `name: (function, arguments)`, in turn, for about `seconds` a pass.

    The backward pass is the pullback alone, given the forward pass's residuals, with respect to every
    floating-point array in the function (if it is a module) and its arguments.
    """
    if not layers or not 0 <= seconds < np.inf:
        raise InputError(
            f"give at least one layer and a finite time, got {len(layers)} and seconds={seconds}"
        )
    named = [*layers.items(), *([("whole", whole)] if whole else [])]
    programs = {
        (index, direction): program
        for index, (name, layer) in enumerate(named)
        for direction, program in _compile(name, layer, backward).items()
    }
    calls = {str(key): program.call for key, program in programs.items()}
    times = time_in_turn(calls, seconds=seconds * len(calls), rounds=3)
    limits = ceilings()
    costs = {key: _cost(each, float(np.median(times[str(key)])), limits) for key, each in programs.items()}
    rows = [LayerCost(costs[index, "forward"], costs.get((index, "backward"))) for index in range(len(named))]
    return Profile(dict(zip(layers, rows, strict=False)), rows[-1] if whole else None, limits)


def trace(layers: Mapping[str, Layer], path: PathLike, *, backward: bool = True) -> None:
    """Write a trace of three calls of each pass to `path`, as gzipped JSON that Perfetto opens."""
    calls = {
        f"{name} {direction}": program.call
        for name, layer in layers.items()
        for direction, program in _compile(name, layer, backward).items()
    }
    for call in calls.values():
        call.timed()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            for name, call in [*calls.items()] * 3:
                with jax.profiler.TraceAnnotation(name):
                    call.timed()
        with atomic_write(path) as file:
            file.write(next(Path(folder).rglob("perfetto_trace.json.gz")).read_bytes())


def _compile(name: str, layer: Layer, backward: bool) -> dict[str, Compiled]:
    if not (isinstance(layer, tuple) and len(layer) == 2 and isinstance(layer[1], tuple | list)):
        raise InputError(f"layer {name!r} must be a pair (function, tuple of arguments)")
    forward = FlatFunction(*layer)
    if not forward.arrays:
        raise InputError(f"layer {name!r} has no array argument, so its work would be folded into a constant")
    programs = {"forward": compile_flat(forward, forward.arrays, donated_inputs(forward.trace()))}
    if backward:
        try:
            outputs, pullback = jax.jit(_linearized(forward))(*forward.arrays)
            reverse = FlatFunction(pullback, [jax.tree.map(jnp.ones_like, outputs)])
            if outputs and any(map(eqx.is_inexact_array, forward.arrays)):
                programs["backward"] = compile_flat(reverse, reverse.arrays, ())
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"layer {name!r} has no backward pass; use backward=False ({error})") from error
    return programs


def _linearized(function: FlatFunction) -> Callable[..., Any]:
    def linearize(*arrays: Any) -> Any:
        varying, fixed = eqx.partition(arrays, eqx.is_inexact_array)

        def inexact_outputs(varying: Any) -> list[jax.Array]:
            return list(filter(eqx.is_inexact_array, function(*eqx.combine(varying, fixed))))

        return jax.vjp(inexact_outputs, varying)

    return linearize


def _cost(program: Compiled, seconds: float, limits: Ceilings) -> Cost:
    return Cost(
        seconds,
        program.compile_seconds,
        program.flops,
        program.temporary_bytes,
        program.moved_bytes,
        matrix_share=program.flops / seconds / limits.flops_per_second,
        memory_share=program.moved_bytes / seconds / limits.bytes_per_second,
        has_loop=program.has_loop,
    )
