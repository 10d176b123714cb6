"""A profile as plain data, and its rows as a tree."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from neurop.errors import InputError
from neurop.profiling.device import Ceilings

DIRECTIONS = ("forward", "backward")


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

    @classmethod
    def of(cls, seconds: float, flops: float, moved_bytes: float, limits: Ceilings, **others: Any) -> "Cost":
        rate = 1 / seconds if seconds else 0
        shares = flops * rate / limits.flops_per_second, moved_bytes * rate / limits.bytes_per_second
        cost = cls(seconds, 0.0, flops, 0, round(moved_bytes), *shares, False)
        return dataclasses.replace(cost, **others)


@dataclass(frozen=True)
class LayerCost:
    forward: Cost
    backward: Cost | None
    parameters: int = 0
    share: float = 0.0

    @property
    def passes(self) -> list[Cost]:
        return [self.forward, self.backward] if self.backward else [self.forward]


class Node(NamedTuple):
    path: str
    total: LayerCost  # With all that is inside it.
    children: list["Node"]

    def walk(self) -> Iterator["Node"]:
        for child in self.children:
            yield child
            yield from child.walk()


@dataclass(frozen=True)
class Profile:
    layers: dict[str, LayerCost]
    whole: LayerCost | None
    ceilings: Ceilings
    traced_ratio: float | None = None  # None where each layer is a program of its own.

    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON."""
        return dataclasses.asdict(self)

    def folded(self, depth: int) -> "Profile":
        """With each row added to its ancestor at that depth."""
        if depth < 1:
            raise InputError(f"the depth must be at least 1, got {depth}")
        groups = defaultdict(list)
        for path, layer in self.layers.items():
            groups["/".join(path.split("/")[:depth])].append(layer)
        return dataclasses.replace(self, layers={path: self._total(rows) for path, rows in groups.items()})

    def tree(self) -> Node:
        def node(levels: list[str], paths: list[str]) -> Node:
            groups = defaultdict(list)
            for path in paths:
                for level in path.split("/")[len(levels) :][:1]:
                    groups[level].append(path)
            children = [node([*levels, level], inside) for level, inside in groups.items()]
            return Node("/".join(levels), self._total([self.layers[path] for path in paths]), children)

        return node([], list(self.layers))

    def sum_of(self, costs: Iterable[Cost]) -> Cost:
        seconds, flops, moved_bytes = zip(*((c.seconds, c.flops, c.moved_bytes) for c in costs), strict=True)
        return Cost.of(sum(seconds), sum(flops), sum(moved_bytes), self.ceilings)

    def _total(self, rows: list[LayerCost]) -> LayerCost:
        backward = [row.backward for row in rows if row.backward]
        return LayerCost(
            self.sum_of(row.forward for row in rows),
            self.sum_of(backward) if backward else None,
            sum(row.parameters for row in rows),
            sum(row.share for row in rows),
        )
