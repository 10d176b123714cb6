"""The one training loop."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
import optax
from jax.sharding import Mesh

from neurop.chunks import CHUNK_POINTS
from neurop.errors import InputError, NumericalError
from neurop.files import PathLike
from neurop.models.base import check_counts
from neurop.training.batches import SLAB_POINTS, Augment, Batches
from neurop.training.losses import Loss, mean_squared_error
from neurop.training.resuming import Checkpoint
from neurop.training.steps import EVERYWHERE, Outline, place, scorer, trainer

ADAM = optax.adam(1e-3)
COLUMNS = ("epoch", "loss", "training", "validation")


@dataclass(frozen=True)
class FitResult:
    """`history` has an array for each of `COLUMNS`, with NaN for the epochs that were not scored.

    "loss" is the mean over an epoch's updates; "training" and "validation" are scored after the epoch.
    """

    model: Any
    history: dict[str, np.ndarray]
    best_epoch: int
    compile_seconds: float
    train_seconds: float


def fit(
    model: Any,
    training: tuple[Any, Any],
    validation: tuple[Any, Any] | None = None,
    *,
    epochs: int,
    batch_size: int = 32,
    optimizer: optax.GradientTransformation = ADAM,
    loss: Loss = mean_squared_error,
    validation_loss: Loss | None = None,
    validate_every: int = 1,
    score_training: bool = False,
    keep: Literal["best", "last"] = "best",
    shuffle: bool = True,
    augment: Augment | None = None,
    seed: int = 0,
    checkpoint: PathLike | Checkpoint | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> FitResult:
    """Train on (inputs, targets), data-parallel over `devices` (by default all, on every host).

    Validation follows the first, the last and each `validate_every`-th epoch; `score_training` then
    scores the training data too. The state is saved to `checkpoint` as training goes, and continued from it
    if it exists.
    """
    check_counts(batch_size=batch_size, validate_every=validate_every)
    if epochs < 0 or seed < 0 or keep not in ("best", "last"):
        raise InputError(
            f"epochs and seed must be at least 0, and keep 'best' or 'last'; got {epochs}, {seed}, {keep!r}"
        )
    started = time.perf_counter()
    mesh = Mesh(np.array(devices or _default_devices()), ("samples",))
    batches = Batches("training", training, batch_size, mesh.size)
    scored = {"training": (batches, loss)} if score_training else {}
    if validation is not None:
        # Scoring keeps no gradients, so small samples can go many at a time.
        size = max(batch_size, CHUNK_POINTS // batches.inputs[np.zeros(1, int)].size)
        scored["validation"] = Batches("validation", validation, size, mesh.size), validation_loss or loss

    model_outline, best = Outline.of(model)
    outline, arrays = Outline.of((model, jax.jit(optimizer.init)(eqx.filter(model, eqx.is_inexact_array))))
    rows: list[list[float]] = []
    earlier_seconds = 0.0

    def state() -> dict[str, Any]:
        current, optimizer_state = outline.filled(arrays)
        return {"last": current, "optimizer": optimizer_state, "best": model_outline.filled(best)}

    if checkpoint is not None:
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        run = {
            "seed": int(seed),
            "batch_size": int(batch_size),
            "samples": batches.samples,
            "shuffle": shuffle,
        }
        checkpoint = replace(checkpoint, settings=checkpoint.settings | run)
        if restored := checkpoint.restore(state()):
            stored, progress = restored
            arrays, best = Outline.of((stored["last"], stored["optimizer"]))[1], Outline.of(stored["best"])[1]
            rows, earlier_seconds = progress["history"], progress["seconds"]
            if len(rows) > epochs:
                raise InputError(
                    f"{checkpoint.path} has been trained for {len(rows)} epochs, more than {epochs}"
                )
    # A weak type, or a place other than the mesh, would make the second call compile again.
    arrays, best = place(jax.tree.map(np.asarray, (arrays, best)), EVERYWHERE, mesh)

    train = trainer(outline, loss, optimizer, mesh)
    scorers = {name: (data, scorer(model_outline, measure, mesh)) for name, (data, measure) in scored.items()}
    for data, program, inputs in [(batches, train, arrays), *((*pair, best) for pair in scorers.values())]:
        jax.block_until_ready(program(inputs, next(data.slabs())._replace(batches=np.int32(0))))
    if checkpoint and jax.process_index() == 0:
        checkpoint.on_start()
    compiled = time.perf_counter()

    def seconds() -> float:
        return earlier_seconds + time.perf_counter() - compiled

    def run_epoch(epoch: int, arrays: list[jax.Array]) -> tuple[list[jax.Array], list[float]]:
        order = draws = None
        if shuffle or augment:
            # Each epoch has its own stream, so a resumed run needs no state for it.
            draws = np.random.PCG64([seed, epoch]).random_raw((2, batches.samples))
            order, draws = np.argsort(draws[0]) if shuffle else None, draws[1]
        row = dict.fromkeys(COLUMNS, math.nan) | {"epoch": epoch, "loss": 0.0}
        for slab in batches.slabs(order, augment, draws):
            arrays, total = train(arrays, slab)
            row["loss"] += float(total) / batches.samples
            if not math.isfinite(row["loss"]):
                raise NumericalError(
                    f"the training loss became {row['loss']} in epoch {epoch}; "
                    "lower the learning rate, and check that the data is finite and scaled"
                )
        if epoch in (1, epochs) or epoch % validate_every == 0:
            for name, (data, score) in scorers.items():
                mean = sum(float(score(arrays[: len(best)], slab)) for slab in data.slabs()) / data.samples
                row[name] = mean if math.isfinite(mean) else math.inf  # A rollout may blow up and recover.
        return arrays, list(row.values())

    lowest = min((row[-1] for row in rows if not math.isnan(row[-1])), default=math.inf)
    with _progress_bar(len(rows), epochs) as show:
        for epoch in range(len(rows) + 1, epochs + 1):
            arrays, row = run_epoch(epoch, arrays)
            rows.append(row)
            if row[-1] < lowest:
                lowest, best = row[-1], arrays[: len(best)]
            if checkpoint and (epoch == epochs or checkpoint.due()) and jax.process_index() == 0:
                checkpoint.save(state(), {"history": rows, "seconds": seconds()})
            show(epoch, row[1])

    history = dict(zip(COLUMNS, np.reshape(rows, (-1, len(COLUMNS))).T, strict=True))
    use_best = keep == "best" and validation is not None and epochs > 0
    # Back on the default device, so that the model mixes with the caller's other arrays.
    final = jax.device_get(best if use_best else arrays[: len(best)])
    if (use_best and lowest == math.inf) or not all(np.isfinite(array).all() for array in final):
        raise NumericalError(
            "training ended with a non-finite validation loss or weights; "
            "check the data, and lower the learning rate"
        )
    best_epoch = int(np.nanargmin(history["validation"])) + 1 if use_best else epochs
    trained = model_outline.filled(jax.device_put(final))
    return FitResult(trained, history, best_epoch, compiled - started, seconds())


def predict(model: Any, inputs: Any) -> np.ndarray:
    """The model's output for (sample, ...) inputs, a few samples at a time, gathered on the host."""
    inputs = np.asarray(inputs)
    if not inputs.size:
        raise InputError(f"there is nothing to predict from inputs of shape {inputs.shape}")
    size = math.ceil(len(inputs) / math.ceil(inputs.size / SLAB_POINTS))
    # The last piece is filled up with its final sample, so that one compiled program serves all.
    pieces = (
        np.minimum(np.arange(start, start + size), len(inputs) - 1) for start in range(0, len(inputs), size)
    )
    return np.concatenate([np.asarray(_call(model, inputs[piece])) for piece in pieces])[: len(inputs)]


@eqx.filter_jit
def _call(model: Any, inputs: Any) -> Any:
    return model(inputs)


def _default_devices() -> list[jax.Device]:
    """Every device of the kind that JAX is set to use."""
    chosen = jax.default_device.value
    return jax.devices(getattr(chosen, "platform", chosen))


@contextmanager
def _progress_bar(done: int, epochs: int) -> Iterator[Any]:
    if not sys.stderr.isatty():
        yield lambda epoch, loss: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("training", total=epochs, completed=done)
        yield lambda epoch, loss: bar.update(task, completed=epoch, description=f"loss {loss:.3e}")
