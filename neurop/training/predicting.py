"""Applying a model to any number of samples, with the results gathered on the host."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from neurop.chunks import independent
from neurop.compiling import native, prepared
from neurop.errors import InputError
from neurop.models.base import check_counts
from neurop.models.wrappers import centred
from neurop.training.batches import SLAB_POINTS


def predict(model: Any, inputs: Any, batch_size: int | None = None) -> np.ndarray:
    """The model's output for (sample, ...) inputs.

    A model that is `independent` gets a few samples at a time. Any other gets `batch_size`, or else all.
    """
    return predictor(model, batch_size)(inputs)


def predictor(model: Any, batch_size: int | None = None) -> Callable[[Any], np.ndarray]:
    """`predict` for many calls: a user's model is traced once for each shape, and not at every call."""
    if batch_size is not None:
        check_counts(batch_size=batch_size)
    padded = independent(model)
    model, before, after = centred(model)
    programs: dict[Any, Callable] = {}

    def on_piece(inputs: np.ndarray) -> np.ndarray:
        inputs = before.off(inputs)
        if (form := (inputs.shape, inputs.dtype)) not in programs:
            programs[form] = prepared(_call, model, inputs)
        return after.on(np.asarray(programs[form](model, inputs)))

    def on_all(inputs: Any) -> np.ndarray:
        inputs = native(np.asarray(inputs))
        if not inputs.size:
            raise InputError(f"there is nothing to predict from inputs of shape {inputs.shape}")
        count = len(inputs)
        fitting = math.ceil(count / math.ceil(inputs.size / SLAB_POINTS)) if padded else count
        size = min(batch_size or fitting, count)
        # Where it changes nothing, the last piece repeats its final sample, so that one program serves all.
        samples = np.minimum(np.arange(count + padded * (-count % size)), count - 1)
        pieces = np.split(samples, range(size, count, size))
        return np.concatenate([on_piece(inputs[piece]) for piece in pieces])[:count]

    return on_all


def _call(model: Any, inputs: Any) -> Any:
    return model(inputs)
