"""The function that a timing test was given: compiled and exported where JAX can, else host code."""

from collections.abc import Callable
from typing import Any

import jax

from neurop.profiling.program import Compiled, FlatFunction, compile_flat
from neurop.profiling.timer import Call
from neurop.testing.exported import Program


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
        except Exception as error:  # Host code meets a tracer in many ways. A real bug recurs on real arrays.
            first_line = str(error).partition("\n")[0]
            self.why_host = f"{type(error).__name__}: {first_line:.120}"
            if donated is not None:  # It traces, but holds a callback.
                self.compiled = compile_flat(self.flat, self.flat.arrays, donated)
            return
        if program.exported.module_kept_var_idx:
            self.program, self.compiled = program, program.compile(self.flat.arrays)
        else:  # The work was done while tracing, or would be folded into a constant.
            self.why_host = "its result depends on no array argument"

    def changed_arguments(self, old: list[str]) -> str | None:
        if len(old) != len(self.signature):
            return f"{len(old)} arrays -> {len(self.signature)}"
        pairs = enumerate(zip(old, self.signature, strict=True))
        changes = [
            f"array {index}: {before} -> {after}" for index, (before, after) in pairs if before != after
        ]
        return "; ".join(changes[:4] + ["..."] * (len(changes) > 4)) or None
