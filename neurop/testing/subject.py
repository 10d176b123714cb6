"""The function that a timing test was given: compiled and exported where JAX can, else host code."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

from neurop.profiling.program import Compiled, FlatFunction, HiddenResultError, compile_flat
from neurop.profiling.timer import Call
from neurop.testing.exported import Program
from neurop.testing.gate import invalid


class Subject:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], host: bool) -> None:
        self.flat = FlatFunction(function, arguments)
        self.signature = [f"{array.dtype}{list(array.shape)}" for array in self.flat.arrays]
        self.program: Program | None = None
        self.compiled: Compiled | None = None
        self.why_host = "host=True"
        if not host:
            self._compile()
        self.call = self.compiled.call if self.compiled else Call(self.flat.original, self._copies)

    def _copies(self) -> list[Any]:
        """Host code may change or donate its arguments, so each call gets its own."""
        return jax.block_until_ready([array.copy() for array in self.flat.arrays])

    def _compile(self) -> None:
        donated = None
        try:
            donated = self.flat.donated()
            program = Program.of(self.flat, donated)
        except HiddenResultError as error:
            raise invalid(str(error)) from None
        except Exception as error:  # Host code meets a tracer in many ways. A real bug recurs on real arrays.
            first_line = str(error).partition("\n")[0]
            self.why_host = f"{type(error).__name__}: {first_line:.120}"
            if donated is not None:  # It traces, but holds a callback.
                self.compiled = compile_flat(self.flat, self.flat.arrays, donated)
            return
        if not program.exported.module_kept_var_idx:  # Its work was done while tracing, or would be folded.
            self.why_host = "its result depends on no array argument"
        elif self._is_numpy_code():
            self.why_host = "it takes NumPy arrays and returns no JAX array"
        else:
            self.program, self.compiled = program, program.compile(self.flat.arrays)

    def _is_numpy_code(self) -> bool:
        """Operators alone, as in `a @ a`, trace too, but on NumPy's arrays it is not JAX that runs them."""

        def holds_jax(tree: Any) -> bool:
            return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))

        if holds_jax(self.flat.arrays):
            return False
        results = []
        with contextlib.suppress(Exception):  # Such as `.at`, which only JAX's arrays have.
            # Under `eval_shape` NumPy runs as ever, and JAX compiles and computes nothing.
            jax.eval_shape(lambda: results.append(holds_jax(self.flat.original(*self._copies()))))
        return results == [False]

    def changed_arguments(self, old: list[str]) -> str | None:
        if len(old) != len(self.signature):
            return f"{len(old)} arrays -> {len(self.signature)}"
        pairs = enumerate(zip(old, self.signature, strict=True))
        changes = [
            f"array {index}: {before} -> {after}" for index, (before, after) in pairs if before != after
        ]
        return "; ".join(changes[:4] + ["..."] * (len(changes) > 4)) or None
