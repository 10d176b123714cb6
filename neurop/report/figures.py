"""Figures of fields, errors and training. Fields are (sample, channel, *grid); the first channel is drawn."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurop.files import atomic_write
from neurop.metrics import is_fraction, relative_errors, step_errors


@contextmanager
def panels(path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4)) -> Iterator[Any]:
    """A (rows, columns) array of axes, each of `size` inches, saved as a PNG when the block ends."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows))
    # Fixed margins in inches: an automatic layout draws everything twice.
    width, height = figure.get_size_inches()
    margins = {
        "left": 0.85 / width,
        "right": 1 - 0.75 / width,
        "bottom": 0.55 / height,
        "top": 1 - 0.4 / height,
    }
    yield figure.subplots(
        rows, columns, squeeze=False, gridspec_kw=margins | {"wspace": 0.35, "hspace": 0.35}
    )
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=90)


def _field(axes: Any, field: np.ndarray, title: str, **colours: Any) -> None:
    """A line in one dimension, an image in two, and the middle slice in three."""
    axes.set_title(title, fontsize=10)
    if field.ndim == 1:
        axes.plot(np.linspace(0, 1, len(field)), field)
        if "cmap" not in colours and colours and colours["vmin"] < colours["vmax"]:
            axes.set_ylim(colours["vmin"], colours["vmax"])
        return
    plane = field[len(field) // 2] if field.ndim == 3 else field
    image = axes.imshow(plane, origin="lower", extent=(0, 1, 0, 1), **colours)
    axes.set(xticks=[0, 1], yticks=[0, 1])
    axes.figure.colorbar(image, ax=axes, fraction=0.046, pad=0.04, ticks=MaxNLocator(4))


def samples(path: Path, coefficients: np.ndarray, solutions: np.ndarray) -> None:
    with panels(path, 2, 3, (3.8, 3.2)) as grid:
        for row, coefficient, solution in zip(grid, coefficients[:, 0], solutions[:, 0], strict=False):
            _field(row[0], coefficient, "coefficient")
            _field(row[1], solution, "solution")
            middle = (solution[len(solution) // 2] + solution[(len(solution) - 1) // 2]) / 2
            _field(row[2], middle, "solution on the horizontal centre line")


def losses(path: Path, history: Mapping[str, np.ndarray], best_epoch: int) -> None:
    labels = {"loss": "training, during the epoch", "training": "training", "validation": "validation"}
    with panels(path) as [[axes]]:
        for name, label in labels.items():
            known = np.isfinite(history[name]) & (history[name] > 0)
            if known.any():
                style = {"color": "0.7"} if name == "loss" else {"marker": "." if known.sum() < 50 else ""}
                axes.semilogy(history["epoch"][known], history[name][known], label=label, **style)
        axes.axvline(best_epoch, color="black", linestyle=":", label=f"kept: epoch {best_epoch}")
        axes.set(xlabel="epoch", ylabel="loss", title="Training")
        axes.legend()


def cases(
    path: Path,
    inputs: np.ndarray,
    targets: np.ndarray,
    predictions: np.ndarray,
    errors: np.ndarray,
    percentiles: Sequence[int] = (25, 50, 90),
) -> None:
    """The samples at some percentiles of the error. Target and prediction share a colour scale."""
    with panels(path, len(percentiles), 4, (3.6, 3.1)) as grid:
        for row, percentile in zip(grid, percentiles, strict=True):
            index = np.argsort(errors)[round(percentile / 100 * (len(errors) - 1))]
            target, prediction = targets[index, 0], predictions[index, 0]
            shared = {
                "vmin": min(target.min(), prediction.min()),
                "vmax": max(target.max(), prediction.max()),
            }
            worst = np.abs(prediction - target).max()
            _field(row[0], inputs[index, 0], f"input, {percentile}th percentile")
            _field(row[1], target, f"target ({' x '.join(map(str, target.shape))})", **shared)
            _field(row[2], prediction, "prediction", **shared)
            _field(
                row[3],
                prediction - target,
                f"error: {errors[index]:.2%}",
                cmap="RdBu_r",
                vmin=-worst,
                vmax=worst,
            )


def field_errors(
    folder: Path, inputs: np.ndarray, targets: np.ndarray, predictions: np.ndarray, errors: np.ndarray
) -> None:
    cases(folder / "cases.png", inputs, targets, predictions, errors)
    with panels(folder / "errors.png") as [[axes]]:
        axes.hist(100 * errors, bins=20, edgecolor="white")
        axes.axvline(100 * np.median(errors), color="black", label=f"median {np.median(errors):.2%}")
        axes.set(xlabel="relative L2 error (%)", ylabel="samples", title="Held-out errors")
        axes.legend()


def rollouts(folder: Path, truth: np.ndarray, predictions: Mapping[str, np.ndarray]) -> None:
    """The first trajectory's final state, and the mean error at each step beside that of persistence."""
    start, end = truth[0, 0, 0], truth[0, -1, 0]
    finals = {name: prediction[0, -1, 0] for name, prediction in predictions.items()}
    if end.ndim > 1:
        [prediction] = predictions.values()
        errors = relative_errors(prediction[:, -1], truth[:, -1])
        cases(folder / "final_state.png", truth[:, 0], truth[:, -1], prediction[:, -1], errors)
    else:
        with panels(folder / "final_state.png", 1, 2) as [[left, right]]:
            x = np.linspace(0, 1, len(end))
            left.plot(x, end, color="black", linewidth=3, label="truth")
            left.plot(x, start, color="0.6", linestyle=":", label="initial state (persistence)")
            for name, final in finals.items():
                left.plot(x, final, linestyle="--", label=name)
                right.plot(x, final - end)
            left.set(xlabel="x", title=f"State after {truth.shape[1] - 1} steps")
            right.set(xlabel="x", title="Difference from the truth")
            left.legend()
    with panels(folder / "step_errors.png") as [[axes]]:
        steps = np.arange(1, truth.shape[1])
        for name, prediction in predictions.items():
            model, persistence = step_errors(prediction, truth)
            axes.plot(steps, model, marker=".", label=name)
        axes.plot(steps, persistence, color="0.6", linestyle=":", marker=".", label="persistence")
        axes.set(xlabel="step", ylabel="mean relative L2 error", title="Rollout error")
        axes.set_yscale("log" if persistence.any() else "linear")
        axes.legend()


def responses(
    path: Path,
    times: np.ndarray,
    forcing: np.ndarray,
    truth: np.ndarray,
    predictions: Mapping[str, np.ndarray],
) -> None:
    with panels(path, 2, 3, (4.4, 3.2)) as grid:
        for index, row in enumerate(grid[: len(truth)]):
            row[0].plot(times, forcing[index, 0])
            row[1].plot(times, truth[index, 0], color="black", linewidth=3, label="truth")
            for name, prediction in predictions.items():
                row[1].plot(times, prediction[index, 0], linestyle="--", label=name)
                row[2].plot(times, prediction[index, 0] - truth[index, 0])
            for axes, title in zip(row, ("forcing", "angle", "error"), strict=True):
                axes.set(title=title, xlabel="t")
        grid[0, 1].legend()


def spread(
    path: Path, title: str, labels: Sequence[str], values: Mapping[str, Sequence[Sequence[float]]]
) -> None:
    """For each metric, `values[metric][variant][seed]` as dots around a line through the medians."""
    lines = [label.splitlines() for label in labels]
    inches = 0.075 * max(len(line) for label in lines for line in label) + 0.2  # For each label.
    with panels(path, len(values), 1, (min(60, max(6, 1.6 + inches * len(labels))), 3.4)) as grid:
        grid[0, 0].get_gridspec().update(bottom=(0.3 + 0.14 * len(lines[0])) / (3.4 * len(values)))
        for axes, (metric, variants) in zip(grid[:, 0], values.items(), strict=True):
            for position, seeds in enumerate(variants):
                axes.plot([position] * len(seeds), seeds, "o", color="C0", alpha=0.4)
            axes.plot([np.median(seeds) for seeds in variants], "_-", color="black", markersize=16)
            axes.set_xticks(range(len(labels)), labels, fontsize=8, parse_math=False)
            axes.set_title(f"{title}: {metric}", fontsize=10, parse_math=False)
            axes.set(ylim=(0, None), xlim=(-0.5, len(labels) - 0.5))
            if is_fraction(metric):
                axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
