"""Properties of any callable on fields whose last axes are the grid.

`tolerance` bounds the largest difference, relative to the largest expected value. A NaN always fails.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurop.errors import InputError
from neurop.grid import check_kind
from neurop.testing.strategies import Grid

Operator = Callable[[Any], Any]


def assert_boundary_values(
    function: Operator, field: Any, *, dimensions: int, value: Any = 0.0, atol: float = 0.0
) -> None:
    """`function(field)` is `value` (a number or a field) on every face of its last `dimensions` axes."""
    __tracebackhide__ = True
    output = _finite(function(field))
    if not 1 <= dimensions <= output.ndim:
        raise InputError(f"dimensions must be from 1 to the output's {output.ndim} axes, got {dimensions}")
    difference = np.abs(output - np.asarray(value, output.dtype))
    for axis in range(-dimensions, 0):
        for end, side in ((0, "first"), (-1, "last")):
            worst = difference.take(end, axis).max()
            if not worst <= atol:
                raise AssertionError(
                    f"off the boundary value by {worst:.3g} on the {side} face of axis {axis}"
                )


def assert_linear(function: Operator, first: Any, second: Any, *, tolerance: float = 1e-4) -> None:
    """f(a u + b v) = a f(u) + b f(v), with a negative b, which a rectifier does not survive."""
    __tracebackhide__ = True
    a, b = 1.5, -0.75
    terms = a * _finite(function(first)), b * _finite(function(second))
    # The terms may cancel, so rounding is relative to them and not to their sum.
    scale = max(np.abs(term).max() for term in terms)
    _assert_close("not linear", function(a * first + b * second), terms[0] + terms[1], tolerance, scale)


def assert_equivariant(
    function: Operator,
    field: Any,
    transform: Operator,
    output_transform: Operator | None = None,
    *,
    tolerance: float = 1e-4,
) -> None:
    """f(T u) = T f(u) for a shift, flip or any other `transform`, or S f(u) for an `output_transform` S."""
    __tracebackhide__ = True
    expected = (output_transform or transform)(function(field))
    _assert_close("not equivariant", function(transform(field)), expected, tolerance)


def assert_resolution_invariant(
    function: Operator, sample: Callable[[Grid], Any], grid: Grid, *, tolerance: float = 1e-4
) -> None:
    """`function(sample(grid))` has the same values at the same points when the grid is refined."""
    __tracebackhide__ = True
    check_kind(grid.kind)
    # The least refinement that keeps every point: cell centres only meet again when tripled.
    factor, spare, offset = {"periodic": (2, 0, 0), "nodes": (2, 1, 0), "centres": (3, 0, 1)}[grid.kind]
    fine = Grid(tuple(factor * points - spare for points in grid.shape), grid.kind)
    points: Any = (..., *[slice(offset, None, factor)] * len(grid.shape))
    shared = _finite(function(sample(fine)))[points]
    _assert_close(f"differs between {grid.shape} and {fine.shape}", function(sample(grid)), shared, tolerance)


def _finite(output: Any) -> np.ndarray:
    __tracebackhide__ = True
    array = np.asarray(output)
    if not array.size or not np.isfinite(array).all():
        raise AssertionError("the output is empty or not finite")
    return array


def _assert_close(claim: str, actual: Any, expected: Any, tolerance: float, scale: float = 0.0) -> None:
    __tracebackhide__ = True
    actual, expected = _finite(actual), _finite(expected)
    if actual.shape != expected.shape:
        raise AssertionError(f"{claim}: got shape {actual.shape}, expected {expected.shape}")
    worst, scale = np.abs(actual - expected).max(), scale or np.abs(expected).max()
    if not worst <= tolerance * scale:
        raise AssertionError(
            f"{claim}: off by {worst:.3g} on values up to {scale:.3g} (tolerance {tolerance:g})"
        )
