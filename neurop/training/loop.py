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
from neurop.training.resuming import Checkpoint, State
from neurop.training.steps import EVERYWHERE, place, scorer, trainer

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

    state = State(model, optimizer)
    if checkpoint is not None:
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        run = {"seed": int(seed), "batch_size": int(batch_size), "samples": batches.samples}
        run |= {"shuffle": shuffle, "validated": validation is not None}
        checkpoint = replace(checkpoint, settings=checkpoint.settings | run)
        checkpoint.restore(state, epochs)
    writer = checkpoint if jax.process_index() == 0 else None
    # Copies, because each update overwrites them. A weak type would make the second call compile again.
    state.arrays = [place(np.array(array), EVERYWHERE, mesh) for array in state.arrays]

    train = trainer(state.outline, loss, optimizer, mesh)
    scorers = {name: (data, scorer(state.model_outline, by, mesh)) for name, (data, by) in scored.items()}
    state.arrays, _ = jax.block_until_ready(train(state.arrays, batches.empty_slab()))
    for data, score in scorers.values():
        jax.block_until_ready(score(state.weights, data.empty_slab()))
    if writer:
        writer.on_start()
    compiled, earlier_seconds = time.perf_counter(), state.seconds
    lowest = min((row[-1] for row in state.history if not math.isnan(row[-1])), default=math.inf)

    def train_epoch(epoch: int) -> float:
        order = draws = None
        if shuffle or augment:
            # Each epoch has its own stream, so a resumed run needs no state for it.
            draws = np.random.PCG64([seed, epoch]).random_raw((2, batches.samples))
            order, draws = np.argsort(draws[0]) if shuffle else None, draws[1]
        mean = 0.0
        for slab in batches.slabs(order, augment, draws):
            state.arrays, total = train(state.arrays, slab)
            mean += float(total) / batches.samples
            if not math.isfinite(mean):
                raise NumericalError(
                    f"the training loss became {mean} in epoch {epoch}; "
                    "lower the learning rate, and check that the data is finite and scaled"
                )
        return mean

    def score_epoch() -> None:
        nonlocal lowest
        row = state.history[-1]
        for name, (data, score) in scorers.items():
            mean = sum(float(score(state.weights, slab)) for slab in data.slabs()) / data.samples
            row[COLUMNS.index(name)] = mean if math.isfinite(mean) else math.inf  # A rollout may recover.
        if row[-1] < lowest:
            lowest, state.best = row[-1], jax.tree.map(np.array, state.weights)

    with _progress_bar(len(state.history), epochs) as show:
        for epoch in range(len(state.history) + 1, epochs + 1):
            state.history.append([epoch, mean := train_epoch(epoch), math.nan, math.nan])
            if epoch == 1 or epoch % validate_every == 0:
                score_epoch()
            state.seconds = earlier_seconds + time.perf_counter() - compiled
            if writer and (epoch == epochs or writer.due()):
                writer.save(state)
            show(epoch, mean)
    if epochs > 1 and epochs % validate_every:
        score_epoch()  # After saving, or an extended run would differ from one that never stopped here.

    history = dict(zip(COLUMNS, np.reshape(state.history, (-1, len(COLUMNS))).T, strict=True))
    use_best = keep == "best" and validation is not None and epochs > 0
    # Back on the default device, so that the model mixes with the caller's other arrays.
    final = jax.device_get(state.best if use_best else state.weights)
    if (use_best and lowest == math.inf) or not all(np.isfinite(array).all() for array in final):
        raise NumericalError(
            "training ended with a non-finite validation loss or weights; "
            "check the data, and lower the learning rate"
        )
    best_epoch = int(np.nanargmin(history["validation"])) + 1 if use_best else epochs
    trained = state.model_outline.filled(jax.device_put(final))
    return FitResult(trained, history, best_epoch, compiled - started, state.seconds)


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
