"""The cost of layers that are compiled and timed one by one, forward and backward."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from neurop.errors import InputError
from neurop.profiling.costs import Cost, LayerCost, Profile
from neurop.profiling.device import Ceilings, ceilings
from neurop.profiling.program import Compiled, FlatFunction, compile_flat, donated_inputs
from neurop.profiling.timer import time_in_turn

Layer = tuple[Callable[..., Any], Sequence[Any]]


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


def checked(name: str, layer: Layer) -> Layer:
    if not (isinstance(layer, tuple) and len(layer) == 2 and isinstance(layer[1], tuple | list)):
        raise InputError(f"layer {name!r} must be a pair (function, tuple of arguments)")
    return layer


def _compile(name: str, layer: Layer, backward: bool) -> dict[str, Compiled]:
    forward = FlatFunction(*checked(name, layer))
    if not forward.arrays:
        raise InputError(f"layer {name!r} has no array argument, so its work would be folded into a constant")
    programs = {"forward": compile_flat(forward, forward.arrays, donated_inputs(forward.trace()))}
    try:
        reverse = compile_backward(forward) if backward else None
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"layer {name!r} has no backward pass; use backward=False ({error})") from error
    return programs | ({"backward": reverse} if reverse else {})


def compile_backward(forward: FlatFunction) -> Compiled | None:
    """The pullback alone, if there is anything to differentiate."""
    outputs, pullback = jax.jit(_linearized(forward))(*forward.arrays)
    if not (outputs and any(map(eqx.is_inexact_array, forward.arrays))):
        return None
    reverse = FlatFunction(pullback, [jax.tree.map(jnp.ones_like, outputs)])
    return compile_flat(reverse, reverse.arrays, ())


def _linearized(function: FlatFunction) -> Callable[..., Any]:
    def linearize(*arrays: Any) -> Any:
        varying, fixed = eqx.partition(arrays, eqx.is_inexact_array)

        def inexact_outputs(varying: Any) -> list[jax.Array]:
            return list(filter(eqx.is_inexact_array, function(*eqx.combine(varying, fixed))))

        return jax.vjp(inexact_outputs, varying)

    return linearize


def _cost(program: Compiled, seconds: float, limits: Ceilings) -> Cost:
    others = {name: getattr(program, name) for name in ("compile_seconds", "temporary_bytes", "has_loop")}
    return Cost.of(seconds, program.flops, program.moved_bytes, limits, **others)
