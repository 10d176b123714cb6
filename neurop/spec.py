"""What a problem tells a model and a training about itself, and the data that it hands over."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurop.grid import GridKind, coordinates

# Inputs are (sample, channel, *grid), and so are targets. For a problem that steps in time, the inputs are
# the initial states or a `Known`, and the targets whole trajectories (sample, time, channel, *grid) that
# start with the initial states.
Pair = tuple[Any, np.ndarray]


@dataclass(frozen=True)
class Known:
    """What rollouts start from, where a step takes more than the present state.

    All arrays are (sample, time, channel, *grid).
    """

    frames: np.ndarray
    """The frames that the first step takes. The last is the initial state."""
    given: tuple[np.ndarray, ...] = ()
    """Never predicted. Frame j drives step j, and the last holds from then on."""

    @classmethod
    def of(cls, inputs: "np.ndarray | Known") -> "Known":
        return inputs if isinstance(inputs, Known) else cls(inputs[:, None])

    def before(self, trajectories: np.ndarray) -> np.ndarray:
        """Trajectories with the earlier frames in front."""
        earlier = self.frames[:, :-1]
        return np.concatenate([earlier, trajectories], axis=1) if earlier.size else trajectories

    def model_input(self, runs: np.ndarray, samples: np.ndarray, step: Any) -> np.ndarray:
        """As channels: the state, the frames before it, and what is given. `runs` start with `frames`."""
        parts = [runs[samples, step + frame] for frame in reversed(range(self.frames.shape[1]))]
        parts += [each[samples, np.minimum(step, each.shape[1] - 1)] for each in self.given]
        return np.concatenate(parts, axis=2 - runs.ndim) if parts[1:] else parts[0]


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
    history: int = 1
    """How many frames a step takes, the latest first. Any input channels after theirs are given."""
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
