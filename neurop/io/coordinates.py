"""The kind of a stored grid, and how to take every few points of it without changing that kind."""

import math
import posixpath

import numpy as np

from neurop.errors import InputError
from neurop.grid import GridKind
from neurop.io.arrays import Arrays

# How far the domain reaches past the first and the last point, in grid spacings.
_OVERHANGS: dict[GridKind, tuple[float, float]] = {
    "periodic": (0, 1),
    "nodes": (0, 0),
    "centres": (-0.5, 0.5),
}
_MOST_POINTS = 2**22


def find_coordinates(arrays: Arrays, fields: list[str], axes: str) -> dict[str, np.ndarray]:
    """For each axis, the vector `x-coordinate` or `x` (and so on) beside the fields or at the root."""
    found = {}
    for axis in axes:
        groups = (posixpath.dirname(fields[0]), "")
        keys = [posixpath.join(group, name) for group in groups for name in (f"{axis}-coordinate", axis)]
        for key in keys:
            if key in arrays and key not in fields and (points := _as_coordinates(arrays, key)) is not None:
                found[key] = points
                break
    return found


def stored_kind(
    path: str, coordinates: dict[str, np.ndarray], shape: tuple[int, ...], default: GridKind
) -> tuple[GridKind, str]:
    """The grid kind that the coordinates show, and how that is known."""
    fitting = {key: points for key, points in coordinates.items() if len(points) in shape}
    if not fitting:
        reason = f"{', '.join(coordinates)} fits no grid axis" if coordinates else "no stored coordinates"
        return default, f"the default: {reason}; --grid sets another"
    kinds = sorted(_OVERHANGS, key=lambda kind: kind != default)
    for key, points in fitting.items():
        if not is_uniform(points):
            raise InputError(f"{path}: {key!r} is not evenly spaced; resample, or give --grid to ignore it")
        kinds = [kind for kind in kinds if kind in _likeliest_kinds(points)]
    spans = " and ".join(f"{key} from {points[0]:g} to {points[-1]:g}" for key, points in fitting.items())
    if not kinds:
        raise InputError(f"{path}: {spans} are different kinds of grid; choose one with --grid")
    if len(kinds) > 1:
        return kinds[0], f"{spans} could also be {' or '.join(kinds[1:])}; --grid sets that"
    return kinds[0], f"judged by {spans}"


def is_uniform(points: np.ndarray) -> bool:
    if not np.isfinite(points).all():
        return False
    even, step = np.linspace(points[0], points[-1], len(points), retstep=True)
    return bool(step != 0 and np.abs(points - even).max() <= 0.05 * abs(step) + _rounding(points))


def strided(path: str, points: int, kind: GridKind, stride: int) -> slice:
    """Every `stride`th point of an axis, such that they cover the same domain as a grid of the same kind."""
    cells = points - 1 if kind == "nodes" else points
    usable = [step for step in range(1, min(points, max(stride + 1, 17))) if cells % step == 0]
    if stride not in usable:
        nodes = kind != "nodes" and (points - 1) % stride == 0
        raise InputError(
            f"{path}: --stride {stride} does not divide the {cells} cells of a {kind} axis "
            f"of {points} points into a smaller grid; use one of {', '.join(map(str, usable[:12]))}"
            + ", or --grid nodes if the points include both ends"
            * nodes
        )
    return slice((stride - 1) // 2 if kind == "centres" else 0, None, stride)


def _as_coordinates(arrays: Arrays, key: str) -> np.ndarray | None:
    try:
        array = arrays[key]
        length = math.prod(array.shape)
        if array.dtype.kind not in "iuf" or length not in array.shape or not 1 < length <= _MOST_POINTS:
            return None
        points = np.asarray(array, np.float64).ravel()  # MATLAB's vectors are 1 x n.
    except InputError:
        if key.endswith("-coordinate"):
            raise
        return None
    # A plain x or y may as well be a field with one sample, or a label for each sample.
    ordered = (points[1:] > points[:-1]).all() or (points[1:] < points[:-1]).all()
    return points if ordered or key.endswith("-coordinate") else None


def _likeliest_kinds(points: np.ndarray) -> list[GridKind]:
    """Files state no domain, so take the kinds that give it the roundest ends, such as (-1, 1)."""
    low, high = points.min(), points.max()
    step = (high - low) / (len(points) - 1)
    tolerance = 0.002 * step + _rounding(points)
    decade = 10.0 ** math.ceil(math.log10(high - low + step))
    units = np.array([decade, decade / 10, math.pi, decade / 100, decade / 1000])[:, None]  # Roundest first.

    def roundness(kind: GridKind) -> tuple[list[bool], bool]:
        ends = np.array([low, high]) + step * np.array(_OVERHANGS[kind])
        whole = np.abs(ends - units * np.round(ends / units)) <= tolerance
        return whole.all(axis=1).tolist(), bool(abs(ends[0]) <= tolerance)

    best = max(map(roundness, _OVERHANGS))
    return [kind for kind in _OVERHANGS if roundness(kind) == best]


def _rounding(points: np.ndarray) -> float:
    """The error of coordinates that were computed in float32."""
    return 3e-7 * np.abs(points).max()
