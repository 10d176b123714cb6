"""What `neurop profile` measures: a case's network or a layer at some shape."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np

from neurop import models
from neurop.cases.catalogue import CASES, recipe
from neurop.errors import InputError
from neurop.io.stored import check_size
from neurop.models.base import check_counts
from neurop.pde import standard_normal
from neurop.settings import Counts, Settings

LAYERS = {
    "spectral": lambda s, key: models.SpectralConv(s.width, s.width, s.each_axis, key=key),
    "fno": lambda s, key: models.FNO(1, 1, s.each_axis, width=s.width, depth=s.depth, key=key),
    "laplace": lambda s, key: models.LaplaceLayer(s.resolution[0], s.resolution[0], s.modes[0], key=key),
    "lno": lambda s, key: models.LNO(s.resolution[0], s.width, s.modes[0], key=key),
    "pole-residue": lambda s, key: models.PoleResidueConv(s.width, s.width, s.modes[0], key=key),
    "pole-residue-lno": lambda s, key: models.PoleResidueLNO(
        1, 1, s.modes[0], width=s.width, depth=s.depth, key=key
    ),
}
UNUSED = {"spectral": {"depth"}, "laplace": {"width", "depth"}, "lno": {"depth"}, "pole-residue": {"depth"}}


@dataclass(frozen=True, kw_only=True)
class Shape(Settings):
    batch: int = 16
    width: int = 32
    depth: int = 4
    resolution: Counts = (64, 64)
    modes: Counts = (12,)

    @property
    def each_axis(self) -> tuple[int, ...]:
        return self.modes * len(self.resolution) if len(self.modes) == 1 else self.modes


def build(subject: str, settings: Mapping[str, Any], swept: Mapping[str, int]) -> tuple[Any, np.ndarray]:
    """A model and its input. A swept resolution applies to every axis."""
    if subject in CASES:
        names = {"batch": "batch_size", "resolution": "points"}
        case = recipe(subject).updated({names.get(k, k): v for k, v in {**settings, **swept}.items()})
        spec = case.problem.spec
        model, shape = case.network(case.seed), (case.training.batch_size, spec.in_channels, *spec.shape)
    elif subject in LAYERS:
        if unused := UNUSED.get(subject, set()) & {*settings, *swept}:
            raise InputError(f"{subject} has no {' or '.join(sorted(unused))} to set")
        planar = subject in ("spectral", "fno")
        sizes = (Shape() if planar else Shape(resolution=(256,), width=16)).updated(settings)
        sizes = sizes.updated(
            {k: [v] * len(sizes.resolution) if k == "resolution" else v for k, v in swept.items()}
        )
        if not planar and len(sizes.resolution) > 1:
            raise InputError(f"{subject} works in one dimension; give one number as the resolution")
        if len(sizes.each_axis) != len(sizes.resolution):
            raise InputError(
                f"modes={sizes.modes} does not suit resolution={sizes.resolution}; "
                "give one number of modes, or one for each axis"
            )
        model = LAYERS[subject](sizes, jax.random.key(0))
        shape = sizes.batch, getattr(model, "in_channels", 1), *sizes.resolution
    else:
        raise InputError(f"cannot profile {subject!r}; use one of {', '.join([*CASES, *LAYERS])}")
    check_counts(batch=shape[0], resolution=min(shape[2:]))
    check_size(f"a field of shape {shape}", 4 * math.prod(shape) * getattr(model, "width", 1))
    eqx.filter_eval_shape(model, jax.ShapeDtypeStruct(shape, np.float32))  # Fails early on too few points.
    return model, standard_normal(0, shape).astype(np.float32)
