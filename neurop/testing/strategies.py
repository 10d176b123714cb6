"""Hypothesis strategies for grids and for fields on them, shaped (*batch, channels, *grid), in float32.

An array is drawn as a seed, not value by value: that is fast on any grid, and never shrinks to all zeros,
on which most properties hold for the wrong reason.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
from hypothesis import strategies as st

from neurop.errors import InputError
from neurop.grid import GridKind, check_kind, mesh

KINDS = get_args(GridKind)
_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


class Grid(NamedTuple):
    shape: tuple[int, ...]
    kind: GridKind = "periodic"


@dataclass(frozen=True)
class BandLimited:
    """A random sum of periodic waves with frequencies below `modes`. Call it to sample it on a grid."""

    seed: int
    modes: int
    channels: int = 1
    batch: tuple[int, ...] = ()

    def __call__(self, grid: Grid) -> np.ndarray:
        generator, dimensions, waves = np.random.default_rng(self.seed), len(grid.shape), 8
        frequencies = generator.integers(1 - self.modes, self.modes, (waves, dimensions))
        frequencies[0] = self.modes - 1  # The edge of the band is where truncation goes wrong.
        real, imaginary = generator.normal(size=(2, *self.batch, self.channels, waves)) / np.sqrt(waves)
        phases = 2j * np.pi * np.tensordot(frequencies, mesh(*grid), 1)
        return np.tensordot(real + 1j * imaginary, np.exp(phases), 1).real.astype(np.float32)


def grids(
    dimensions: int | Sequence[int] = (1, 2, 3),
    *,
    min_points: int = 4,
    max_points: int = 24,
    kinds: GridKind | Sequence[GridKind] = KINDS,
) -> st.SearchStrategy[Grid]:
    """Grids with odd, even and unequal sides."""
    counts = [dimensions] if isinstance(dimensions, int) else list(dimensions)
    names = [kinds] if isinstance(kinds, str) else list(kinds)
    for kind in names:
        check_kind(kind)
    if min(counts, default=0) < 1 or not 2 <= min_points <= max_points:
        raise InputError(
            "grids need at least one dimension and 2 <= min_points <= max_points, "
            f"got dimensions={dimensions}, min_points={min_points}, max_points={max_points}"
        )
    shapes = st.one_of([st.tuples(*[st.integers(min_points, max_points)] * count) for count in counts])
    return st.builds(Grid, shapes, st.sampled_from(names))


def fields(grid: Grid, *, channels: int = 1, batch: tuple[int, ...] = ()) -> st.SearchStrategy[np.ndarray]:
    """White noise, which holds every frequency, with an amplitude between 0.01 and 100."""
    shape = (*batch, channels, *grid.shape)
    return st.builds(
        lambda generator, amplitude: (amplitude * generator.normal(size=shape)).astype(np.float32),
        _generators,
        st.sampled_from([1.0, 0.01, 100.0]),
    )


def band_limited(
    modes: int, *, channels: int = 1, batch: tuple[int, ...] = ()
) -> st.SearchStrategy[BandLimited]:
    """Functions that every grid of at least 2 `modes` points a side resolves."""
    if modes < 1:
        raise InputError(f"modes must be at least 1, got {modes}")
    return st.integers(0, 2**32 - 1).map(lambda seed: BandLimited(seed, modes, channels, batch))


def coefficients(
    grid: Grid, *, max_contrast: float = 100.0, batch: tuple[int, ...] = ()
) -> st.SearchStrategy[np.ndarray]:
    """Smooth or two-valued fields from 1 up to `max_contrast`, shaped (*batch, *grid): no channel axis."""
    if not 1 <= max_contrast < np.inf:
        raise InputError(f"max_contrast must be finite and at least 1, got {max_contrast}")

    def build(function: BandLimited, share: float, two_valued: bool) -> np.ndarray:
        waves = function(grid).squeeze(len(batch))
        level = (waves - waves.min()) / (np.ptp(waves) or 1)
        return (max_contrast ** (share * (level.round() if two_valued else level))).astype(np.float32)

    shares = st.sampled_from([1.0, 0.5, 0.1])
    return st.builds(build, band_limited(3, batch=batch), shares, st.booleans())
