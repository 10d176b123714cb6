"""Predicting on a grid that refines the training grid.

A network is only tested on its training grid. On a finer one it meets sharper jumps and other edge cells,
and its answer can move by more than its error. Interpolating the tested answer is then the better one.
"""

from typing import Any

import numpy as np

from neurop.grid import GridKind, coordinates
from neurop.metrics import relative_errors
from neurop.problems.problem import Predict
from neurop.spec import Spec

FEWEST_POINTS = 8  # Every second one must be enough for a cubic.


def on_finer_grids(predict: Predict, spec: Spec) -> Predict:
    """For each sample, the network's own answer or the interpolated one, whichever seems the closer."""

    def chosen(inputs: np.ndarray) -> np.ndarray:
        direct = predict(inputs)
        shape = inputs.shape[2:]
        if shape == spec.shape or min(spec.shape) < FEWEST_POINTS:
            return direct
        coarse, fine = ([coordinates(points, spec.grid) for points in each] for each in (spec.shape, shape))
        shared = [np.isin(x.round(12), old.round(12)) for old, x in zip(coarse, fine, strict=True)]
        if tuple(map(np.sum, shared)) != spec.shape:
            return direct
        trained: Any = (..., *np.ix_(*shared))
        halved: Any = (..., *[slice(None, None, 2)] * len(coarse))
        tested = predict(inputs[trained])
        moved = relative_errors(direct[trained], tested, spec.grid)
        # Twice the points at least halve the error of interpolating.
        rough = relative_errors(_cubic(tested[halved], [x[::2] for x in coarse], coarse), tested, spec.grid)
        if (better := moved > rough / 2).any():
            # A right answer moves too, if the input has detail that the training grid misses.
            plain = predict(_band_limited(inputs[trained], shape, spec.grid))
            better &= ~(relative_errors(plain[trained], tested, spec.grid) < moved / 2)  # It may be NaN.
        if better.any():
            direct[better] = _cubic(tested[better], coarse, fine)
        return direct

    return chosen


def _band_limited(fields: np.ndarray, shape: tuple[int, ...], grid: GridKind) -> np.ndarray:
    """The same waves on more points: sines and cosines if periodic, and else cosines."""
    from scipy import fft, signal

    for axis, points in enumerate(shape, 2):
        if grid == "periodic":
            fields = signal.resample(fields, points, axis=axis)
        elif points > fields.shape[axis]:
            options: Any = {"type": 1 if grid == "nodes" else 2, "axis": axis, "norm": "forward"}
            waves = fft.dct(fields, **options)
            if grid == "nodes":  # The shortest wave counts once, and the others twice.
                np.moveaxis(waves, axis, 0)[-1] /= 2
            fields = fft.idct(waves, n=points, **options)
    return fields


def _cubic(fields: np.ndarray, points: list[np.ndarray], wanted: list[np.ndarray]) -> np.ndarray:
    from scipy.interpolate import make_interp_spline

    for axis, (old, new) in enumerate(zip(points, wanted, strict=True), 2):
        fields = make_interp_spline(old, fields, axis=axis, check_finite=False)(new)
    return fields
