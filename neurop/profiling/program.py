"""Any function of any pytrees, as one compiled program over their arrays."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax

from neurop.errors import InputError
from neurop.profiling.timer import Call


def current_device() -> Any:
    """The device that new arrays go to."""
    return jax.numpy.zeros(()).device


class HiddenResultError(InputError):
    """A result holds arrays where `jit` does not look for them, so it would leave out their work."""


def _holds_tracer(value: Any, depth: int = 3) -> bool:
    if isinstance(value, jax.core.Tracer):
        return True
    attributes = [*getattr(value, "__dict__", {}).values()]
    attributes += [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return depth > 0 and any(_holds_tracer(leaf, depth - 1) for leaf in jax.tree.leaves(attributes))


class FlatFunction:
    """`function(*arguments)` as a function from arrays to a tuple of arrays. Other leaves are constants.

    The function counts among the pytrees, so the weights of a module or of its method are arguments too.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        arrays, self._constants = eqx.partition((function, tuple(arguments)), eqx.is_array)
        self.arrays, self._structure = jax.tree.flatten(arrays)

    def __call__(self, *arrays: Any) -> tuple[jax.Array, ...]:
        outputs, self._output_constants = eqx.partition(self.original(*arrays), eqx.is_array)
        for constant in jax.tree.leaves(self._output_constants):
            if not callable(constant) and _holds_tracer(constant):
                raise HiddenResultError(
                    f"the result holds arrays inside {type(constant).__name__}, which is not a pytree, "
                    "so their work would not be timed; return them in a tuple or a dict"
                )
        leaves, self._output_structure = jax.tree.flatten(outputs)
        return tuple(leaves)

    def original(self, *arrays: Any) -> Any:
        function, arguments = eqx.combine(jax.tree.unflatten(self._structure, arrays), self._constants)
        return function(*arguments)

    def result(self, outputs: Sequence[jax.Array]) -> Any:
        """What the original function returns, given what the flat one did."""
        return eqx.combine(jax.tree.unflatten(self._output_structure, outputs), self._output_constants)

    def donated(self) -> tuple[int, ...]:
        """The arrays that the function's own `jit` donates. An enclosing `jit` has to donate them again."""
        jaxpr = jax.make_jaxpr(self)(*self.arrays).jaxpr
        given_up = {
            id(variable)
            for equation in jaxpr.eqns
            for variable, donates in zip(
                equation.invars, equation.params.get("donated_invars", ()), strict=False
            )
            if donates
        }
        return tuple(index for index, variable in enumerate(jaxpr.invars) if id(variable) in given_up)


@contextmanager
def quiet_donation() -> Iterator[None]:
    """Equinox donates everything and hides JAX's warning about the spare buffers; we must hide it too."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some donated buffers were not usable")
        yield


@dataclass(frozen=True)
class Compiled:
    call: Call
    compile_seconds: float
    flops: float  # XLA counts a loop's body once, and a library call (LAPACK) not at all.
    temporary_bytes: int
    moved_bytes: int  # Arguments and outputs: the least that has to cross the memory bus.
    has_loop: bool


def compile_flat(function: Callable[..., Any], arrays: Sequence[Any], donated: Sequence[int]) -> Compiled:
    """Compile a function of arrays for the current device. The caller's arrays survive donation."""
    placed = jax.block_until_ready(jax.device_put(list(arrays), current_device()))
    start = time.perf_counter()
    with quiet_donation():
        # A new function each time, or JAX's caches would hide the cost of compiling.
        executable = (
            jax.jit(lambda *inputs: function(*inputs), donate_argnums=donated).lower(*placed).compile()
        )
    compile_seconds = time.perf_counter() - start

    def arguments() -> list[jax.Array]:
        return jax.block_until_ready([x.copy() if i in donated else x for i, x in enumerate(placed)])

    cost: Any = executable.cost_analysis()
    memory: Any = executable.memory_analysis()
    return Compiled(
        Call(executable, arguments),
        compile_seconds,
        max(cost.get("flops", 0.0), 0.0),
        memory.temp_size_in_bytes,
        memory.argument_size_in_bytes + memory.output_size_in_bytes,
        " while(" in (executable.as_text() or ""),
    )
