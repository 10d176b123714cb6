"""Uniform grids on the unit interval, square and cube.

nodes      both ends included      j / (n - 1)
periodic   right end excluded      j / n
centres    cell centres            (j + 1/2) / n
"""

import functools
from typing import Literal, get_args

import numpy as np

from neurop.errors import InputError

GridKind = Literal["nodes", "periodic", "centres"]


def check_kind(kind: str) -> None:
    if kind not in get_args(GridKind):
        raise InputError(f"unknown grid kind {kind!r}; use one of {', '.join(get_args(GridKind))}")


def spacing(points: int, kind: GridKind) -> float:
    check_kind(kind)
    if kind == "nodes" and points < 2:
        raise InputError(f"a grid of nodes includes both ends, so it needs at least 2 points, got {points}")
    return 1 / (points - 1 if kind == "nodes" else points)


def coordinates(points: int, kind: GridKind) -> np.ndarray:
    """The positions along one axis, in float64."""
    if kind == "nodes":
        return np.linspace(0, 1, points)  # The ends are exact, which a hard boundary relies on.
    return (np.arange(points) + (0.5 if kind == "centres" else 0)) * spacing(points, kind)


def mesh(shape: tuple[int, ...], kind: GridKind) -> np.ndarray:
    """The position of every point, shaped (len(shape), *shape)."""
    return np.stack(np.meshgrid(*(coordinates(points, kind) for points in shape), indexing="ij"))


def quadrature(shape: tuple[int, ...], kind: GridKind) -> np.ndarray:
    """Weights that sum to 1: the trapezoid rule on nodes, equal weights otherwise."""
    axes = [np.full(points, spacing(points, kind)) for points in shape]
    if kind == "nodes":
        for weights in axes:
            weights[[0, -1]] /= 2
    return functools.reduce(np.multiply.outer, axes)
