"""What a problem tells a model and a training about itself, and the data that it hands over."""

from dataclasses import dataclass, field

import numpy as np

from neurop.grid import GridKind, coordinates

# Inputs are (sample, channel, *grid), and so are targets. For a problem that steps in time, the inputs are
# the initial states, and the targets whole trajectories (sample, time, channel, *grid) that start with them.
Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A model maps (sample, in_channels, *shape) to (sample, out_channels, *shape)."""

    in_channels: int = 1
    out_channels: int = 1
    shape: tuple[int, ...]
    grid: GridKind
    domain: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each grid axis's name and ends. Empty for the unit interval, square or cube."""
    zero_boundary: bool = False
    """Whether a model may count on targets that are zero on the edge."""

    steps: int | None = None
    """If the model takes one step in time: how many a trajectory has."""
    time_step: float | None = None
    hold_boundary: bool = False
    clip: float | None = None
    """This and `hold_boundary` say how a prediction becomes the next state, as in `rollout`."""

    def axes(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The coordinates of a grid of any resolution."""
        domain = self.domain or dict.fromkeys("zyx"[-len(shape) :], (0.0, 1.0))
        return {
            name: start + (end - start) * coordinates(points, self.grid)
            for (name, (start, end)), points in zip(domain.items(), shape, strict=True)
        }


@dataclass(frozen=True)
class Data:
    """A problem's samples for one seed. A part that the problem lacks is None."""

    training: Pair | None = None
    validation: Pair | None = None
    test: Pair | None = None
    transfer: Pair | None = None
    """Test samples on another grid."""
    facts: dict[str, float] = field(default_factory=dict)
    """Figures about the data itself, which are reported with the scores."""
