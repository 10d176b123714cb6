"""Relative errors, computed on the host in float64.

Each channel is measured against its own target, so that none can hide behind another's units.
Fields are (sample, channel, *grid), and trajectories (sample, time, channel, *grid).
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from neurop.errors import InputError
from neurop.grid import GridKind, quadrature, spacing

# The highest wavenumber of each band, in waves across the domain.
BANDS = {"low_band": 4, "middle_band": 12, "high_band": math.inf}
CORRELATED = 0.8
PIECE_VALUES = 2**18  # Bounds the float64 temporaries.


def channel_errors(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> np.ndarray:
    """|prediction - target| / |target| for each (sample, channel), with the grid's quadrature weights.

    A target of all zeros has no size of its own. Its error is taken relative to the mean size of that
    channel's targets, and is absolute if they are all zero.
    """
    errors, sizes = _measured(_norm, prediction, target, grid)
    return errors / _nonzero(sizes)


def relative_errors(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> np.ndarray:
    """Each sample's mean of `channel_errors`."""
    return channel_errors(prediction, target, grid).mean(axis=1)


def error_summary(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> dict[str, float]:
    """The samples' mean, median and 90th percentile, and the aggregate that pools them into one ratio."""
    errors, sizes = _measured(_norm, prediction, target, grid)
    each = np.mean(errors / _nonzero(sizes), axis=1)
    pooled = np.hypot.reduce(sizes)
    return {
        "mean": float(each.mean()),
        "median": float(np.median(each)),
        "p90": float(np.percentile(each, 90)),
        "aggregate": float(np.mean(np.hypot.reduce(errors) / np.where(pooled, pooled, np.sqrt(len(sizes))))),
    }


def diagnostics(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> dict[str, float]:
    """What one relative error can hide, as means over the samples and channels.

    vrmse        |error| / |target - its mean|, which is 1 for the best constant guess
    h1           the relative error in the norm sqrt(|u|^2 + |grad u|^2)
    *_band       |the error's part in that band| / |target|; left out where the grid has no such waves
    mean_drift   |the error's mean| / |target|
    channel_*    each channel's relative error, where there are several
    """
    errors, sizes = _measured(_spectral_norms, prediction, target, grid)
    size, error = _nonzero(sizes["whole"]), errors["whole"]
    scores = {
        "vrmse": error / _nonzero(sizes["deviation"], size),
        "h1": errors["h1"] / _nonzero(sizes["h1"]),
        **{band: errors[band] / size for band in BANDS if band in errors.dtype.names},
        "mean_drift": errors["mean"] / size,
    }
    if error.shape[1] > 1:
        scores |= {f"channel_{index}": each for index, each in enumerate((error / size).T)}
    return {name: float(values.mean()) for name, values in scores.items()}


def correlations(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> np.ndarray:
    """Pearson's coefficient over the grid, for each (sample, channel).

    Two constant fields count as 1, and a constant beside one that varies as 0.
    """

    def correlation(*fields: np.ndarray) -> np.ndarray:
        first, second = (_centred(_by_peak(field)[0], grid) for field in fields)
        sizes = _norm(first, grid), _norm(second, grid)
        product = sizes[0] * sizes[1]
        return np.where(product == 0, sizes[0] == sizes[1], _mean(first * second, grid) / product)

    return np.concatenate(_in_pieces(correlation, prediction, target))


def step_errors(prediction: ArrayLike, target: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean relative error at steps 1, 2, ... of a rollout, and the same for persistence.

    Time 0 is given, not predicted, so it is not scored. Persistence is the forecast that nothing changes.
    """
    steps, first = _steps(prediction, target), np.asarray(target)[:, 0]
    return (
        np.array([relative_errors(predicted, true).mean() for predicted, true in steps]),
        np.array([relative_errors(first, true).mean() for _, true in steps]),
    )


def step_scores(
    prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic"
) -> dict[str, np.ndarray]:
    """A table with a row for each predicted step: `step_errors`, the correlation and the `diagnostics`."""
    steps = _steps(prediction, target)
    errors, persistence = step_errors(prediction, target)
    rows = [diagnostics(*pair, grid) for pair in steps]
    return {
        "step": np.arange(1, len(steps) + 1),
        "relative": errors,
        "persistence": persistence,
        "correlation": np.array([correlations(*pair, grid).mean() for pair in steps]),
    } | {name: np.array([row[name] for row in rows]) for name in rows[0]}


def rollout_summary(prediction: ArrayLike, target: ArrayLike) -> dict[str, float]:
    """The final state's errors, as means over the trajectories, beside that of persistence."""
    predicted, true = _steps(prediction, target)[-1]
    final = np.abs(predicted.astype(np.float64) - true)
    return {
        "final_relative": float(relative_errors(predicted, true).mean()),
        "final_max_abs": float(final.reshape(len(final), -1).max(axis=1).mean()),
        "persistence_final_relative": float(relative_errors(np.asarray(target)[:, 0], true).mean()),
    }


def rollout_diagnostics(
    prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic"
) -> dict[str, float]:
    """The `diagnostics` as means over the predicted steps, and the step at which the rollout is lost.

    `decorrelation_step` is the first whose correlation is below 0.8, or one past the last if none is.
    """
    steps = _steps(prediction, target)
    rows = [diagnostics(*pair, grid) for pair in steps]
    lost = (step for step, pair in enumerate(steps, 1) if not correlations(*pair, grid).mean() >= CORRELATED)
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return means | {"decorrelation_step": next(lost, len(steps) + 1)}


def _steps(prediction: ArrayLike, target: ArrayLike) -> list[tuple[np.ndarray, np.ndarray]]:
    prediction, target = np.asarray(prediction), np.asarray(target)
    if prediction.shape != target.shape or target.ndim < 4 or target.shape[1] < 2:
        raise InputError(
            "prediction and target need one shape (sample, time, channel, *grid) with at least two times, "
            f"got {prediction.shape} and {target.shape}"
        )
    return [(prediction[:, step], target[:, step]) for step in range(1, target.shape[1])]


def _in_pieces(function: Callable, prediction: ArrayLike, target: ArrayLike) -> list:
    """`function(prediction, target)` in float64, a few samples at a time."""
    prediction, target = np.asarray(prediction), np.asarray(target)
    if prediction.shape != target.shape or target.ndim < 3 or not target.size:
        raise InputError(
            "prediction and target need one shape (sample, channel, *grid), "
            f"got {prediction.shape} and {target.shape}"
        )
    if np.iscomplexobj(prediction) or np.iscomplexobj(target):
        raise InputError("fields must be real; give the real and imaginary parts as two channels")
    size = max(1, PIECE_VALUES // target[0].size)
    with np.errstate(all="ignore"):  # A rollout that blew up scores NaN or infinity.
        return [
            function(*(part[start : start + size].astype(np.float64) for part in (prediction, target)))
            for start in range(0, len(target), size)
        ]


def _measured(measure: Callable, prediction: ArrayLike, target: ArrayLike, grid: GridKind) -> np.ndarray:
    """The measure of the error and that of the target, each (sample, channel)."""
    pieces = _in_pieces(
        lambda predicted, true: np.stack([measure(predicted - true, grid), measure(true, grid)]),
        prediction,
        target,
    )
    return np.concatenate(pieces, axis=1)


def _nonzero(sizes: np.ndarray, last_resort: ArrayLike = 1.0) -> np.ndarray:
    typical = sizes.mean(axis=0)
    return np.where(sizes != 0, sizes, np.where(typical != 0, typical, last_resort))


def _by_peak(fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fields over their peaks, whose squares stay in range whatever the units, and those peaks."""
    peaks = np.abs(fields).max(axis=tuple(range(2, fields.ndim)), keepdims=True)
    peaks = np.where((peaks > 0) & (peaks < np.inf), peaks, 1)
    return fields / peaks, peaks.reshape(fields.shape[:2])


def _mean(fields: np.ndarray, grid: GridKind) -> np.ndarray:
    return np.sum(quadrature(fields.shape[2:], grid) * fields, axis=tuple(range(2, fields.ndim)))


def _norm(fields: np.ndarray, grid: GridKind) -> np.ndarray:
    fields, peaks = _by_peak(fields)
    return peaks * np.sqrt(_mean(fields**2, grid))


def _centred(fields: np.ndarray, grid: GridKind) -> np.ndarray:
    """Without their mean. Taking one value off first makes a constant field exactly zero."""
    axes = tuple(range(2, fields.ndim))
    fields = fields - np.expand_dims(fields.reshape(*fields.shape[:2], -1)[..., 0], axes)
    return fields - np.expand_dims(_mean(fields, grid), axes)


def _spectral_norms(fields: np.ndarray, grid: GridKind) -> np.ndarray:
    """A record of norms for each (sample, channel). Grids with edges use cosines, which see no jump there."""
    from scipy import fft

    shape, axes = fields.shape[2:], tuple(range(2, fields.ndim))
    fields, peaks = _by_peak(fields)
    weighted = _centred(fields, grid) * np.sqrt(quadrature(shape, grid))
    if grid == "periodic":
        power = np.abs(fft.fftn(weighted, axes=axes, norm="ortho")) ** 2
        waves = [np.rint(fft.fftfreq(n) * n) for n in shape]
        slopes = [2 * np.pi * k for k in waves]
    else:
        power = fft.dctn(weighted, 1 if grid == "nodes" else 2, axes=axes, norm="ortho") ** 2
        waves = [np.arange(n) / 2 for n in shape]
        # The gradient is then that of differences between neighbours.
        slopes = [2 * np.sin(np.pi * k * spacing(len(k), grid)) / spacing(len(k), grid) for k in waves]
    wavenumber, slope = (functools.reduce(np.hypot.outer, each, 0.0) for each in (waves, slopes))

    def energy(weight: ArrayLike) -> np.ndarray:
        return np.sum(power * weight, axis=axes)

    mean = _mean(fields, grid) ** 2
    squares = {"mean": mean, "deviation": energy(1), "whole": _mean(fields**2, grid)}
    squares["h1"] = squares["whole"] + energy(slope**2)
    band = np.searchsorted(list(BANDS.values()), wavenumber)
    for index, name in enumerate(list(BANDS)[: band.max() + 1]):
        squares[name] = energy(band == index) + (0 if index else mean)
    norms = [peaks * np.sqrt(square) for square in squares.values()]
    return np.rec.fromarrays(norms, dtype=[(name, float) for name in squares])
