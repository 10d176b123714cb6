"""A function as a `jax.export` program: the baseline of a timing test."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.interpreters import mlir

from neurop.profiling.program import Compiled, FlatFunction, compile_flat, quiet_donation

_LOCATIONS = "jax_traceback_in_locations_limit"


@dataclass(frozen=True)
class Program:
    exported: jax.export.Exported
    donated: tuple[int, ...]

    @classmethod
    def of(cls, function: FlatFunction, donated: tuple[int, ...]) -> "Program":
        """Export for the CPU and CUDA at once, without source paths."""

        def program(*arrays: Any) -> tuple[jax.Array, ...]:
            return function(*arrays)

        # Shapes alone, so that the program does not depend on where the arrays lie.
        shapes = [
            jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
            for kind in map(jax.typeof, function.arrays)
        ]
        limit = getattr(jax.config, _LOCATIONS)
        jax.config.update(_LOCATIONS, 0)
        try:
            with quiet_donation():
                return cls(jax.export.export(jax.jit(program), platforms=("cpu", "cuda"))(*shapes), donated)
        finally:
            jax.config.update(_LOCATIONS, limit)

    @classmethod
    def load(cls, data: bytes, donated: Sequence[int]) -> "Program":
        return cls(jax.export.deserialize(bytearray(data)), tuple(donated))

    def serialize(self) -> bytes:
        return bytes(self.exported.serialize())

    def compile(self, arrays: Sequence[Any]) -> Compiled:
        return compile_flat(self.exported.call, arrays, self.donated)

    def identity(self) -> tuple[Any, ...]:
        """Equal for two programs that do the same work: their text, less locations and functions' names."""
        with mlir.make_ir_context():
            module: Any = self.exported.mlir_module(serialized=False)
            text = module.operation.get_asm(enable_debug_info=False)
        numbers = dict(zip(re.findall(r"func\.func private (@[^\s(]+)", text), itertools.count()))
        text = re.sub(r"@[^\s(]+", lambda name: f"@{numbers.get(name[0], name[0])}", text)
        return text, self.donated, tuple(self.exported.module_kept_var_idx)
