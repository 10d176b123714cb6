"""Relative L2 errors, computed on the host in float64."""

import numpy as np
from numpy.typing import ArrayLike

from neurop.errors import InputError
from neurop.grid import GridKind, quadrature


def _norms(prediction: ArrayLike, target: ArrayLike, grid: GridKind) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's norm of the error and of the target."""
    prediction, target = np.asarray(prediction), np.asarray(target)
    if prediction.shape != target.shape or target.ndim < 3 or not target.size:
        raise InputError(
            "prediction and target need one shape (sample, channel, *grid), "
            f"got {prediction.shape} and {target.shape}"
        )
    weights = quadrature(target.shape[2:], grid)[None]

    def norm(field: np.ndarray) -> float:
        peak = np.abs(field).max()  # Dividing by it keeps the squares in range, whatever the units.
        return peak * np.sqrt(np.sum(weights * (field / peak) ** 2)) if 0 < peak < np.inf else peak

    truths = (truth.astype(np.float64) for truth in target)
    errors, sizes = np.transpose([(norm(p - t), norm(t)) for p, t in zip(prediction, truths, strict=True)])
    return errors, sizes


def relative_errors(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> np.ndarray:
    """|prediction - target| / |target| for each sample, with the grid's quadrature weights.

    A target of all zeros has no size of its own. Its error is taken relative to the mean size of the
    targets, and is absolute if they are all zero.
    """
    errors, sizes = _norms(prediction, target, grid)
    return errors / np.where(sizes > 0, sizes, sizes.mean() or 1)


def error_summary(prediction: ArrayLike, target: ArrayLike, grid: GridKind = "periodic") -> dict[str, float]:
    """The samples' mean, median and 90th percentile, and the aggregate that pools them into one ratio."""
    each = relative_errors(prediction, target, grid)
    errors, sizes = _norms(prediction, target, grid)
    return {
        "mean": float(each.mean()),
        "median": float(np.median(each)),
        "p90": float(np.percentile(each, 90)),
        "aggregate": float(np.hypot.reduce(errors) / (np.hypot.reduce(sizes) or np.sqrt(len(sizes)))),
    }


def step_errors(prediction: ArrayLike, target: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean relative error at steps 1, 2, ... of a rollout, and the same for persistence.

    Trajectories are (sample, time, channel, *grid). Time 0 is given, not predicted, so it is not scored.
    Persistence is the forecast that nothing changes.
    """
    prediction, target = np.asarray(prediction), np.asarray(target)
    if prediction.shape != target.shape or target.ndim < 4 or target.shape[1] < 2:
        raise InputError(
            "prediction and target need one shape (sample, time, channel, *grid) with at least two times, "
            f"got {prediction.shape} and {target.shape}"
        )
    steps = range(1, target.shape[1])
    return (
        np.array([relative_errors(prediction[:, step], target[:, step]).mean() for step in steps]),
        np.array([relative_errors(target[:, 0], target[:, step]).mean() for step in steps]),
    )


def rollout_summary(prediction: ArrayLike, target: ArrayLike) -> dict[str, float]:
    """The final state's errors, as means over the trajectories, beside that of persistence."""
    prediction, target = np.asarray(prediction), np.asarray(target)
    errors, persistence = step_errors(prediction, target)
    final = np.abs(prediction[:, -1].astype(np.float64) - target[:, -1])
    return {
        "final_relative": float(errors[-1]),
        "final_max_abs": float(final.reshape(len(final), -1).max(axis=1).mean()),
        "persistence_final_relative": float(persistence[-1]),
    }


def is_fraction(name: str) -> bool:
    """Whether a key of metrics.json is a relative error, which reads best as a percentage."""
    return not name.endswith(("parameters", "seconds", "max_abs", "growth"))
