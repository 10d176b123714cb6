"""The heat problem of athena's example `lno_rollout`: its Fortran run, and a better recipe for its data."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import jax
import numpy as np

from neurop.cases.learning import draw_rollouts, forecast, learn_trajectories
from neurop.cases.recipe import Outcome, Recipe, costs
from neurop.errors import InputError
from neurop.grid import coordinates
from neurop.io import athena
from neurop.metrics import rollout_summary
from neurop.models import LNO
from neurop.pde import sine_series, solve_heat
from neurop.training import Checkpoint, FitResult, RolloutLoss

TRAINING, VALIDATION, TEST, BENCHMARK = slice(16), slice(16, 20), slice(20, 24), slice(20, 21)
STEPS = 6
MAX_POINTS = 2**16
CLIP = 4.0
ROLLOUT: dict[str, Any] = {"steps": STEPS, "hold_boundary": True}


def heat_trajectories(amplitudes: np.ndarray, points: int, alpha: float, dt: float, steps: int) -> np.ndarray:
    """(sample, time, 1, points): sine modes that decay onto the line from -1 to 1."""
    if not 3 <= points <= MAX_POINTS:
        raise InputError(f"points must be from 3 to {MAX_POINTS:,}, got {points}")
    initial = 2 * coordinates(points, "nodes")[None] - 1 + sine_series(amplitudes, points)
    return np.asarray(solve_heat(initial, alpha=alpha, dt=dt, steps=steps), np.float32)[:, :, None]


@dataclass(frozen=True, kw_only=True)
class Heat(Recipe):
    points: int = 48
    hidden: int = 32
    modes: int = 16
    activation: Literal["relu", "gelu", "tanh", "identity"] = "relu"
    window: int = 1
    coefficients: str | None = None

    def trajectories(self) -> np.ndarray:
        if self.coefficients is None:
            i = np.arange(1, 25)
            table = np.transpose(
                [0.85 * np.sin(0.37 * i), 0.65 * np.cos(0.53 * i + 0.2), 0.55 * np.sin(0.71 * i + 0.4)]
            )
        else:
            table = athena.read_coefficients(self.coefficients)
        return heat_trajectories(table, self.points, alpha=1e-2, dt=8e-4, steps=STEPS)

    def network(self, seed: int) -> LNO:
        activation = getattr(jax.nn, self.activation)
        return LNO(self.points, self.hidden, self.modes, key=jax.random.key(seed), activation=activation)

    def example(self) -> tuple[Any, tuple[int, ...]]:
        return self.network(self.default_seed), (self.batch_size, 1, self.points)

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        data = self.trajectories()
        options: dict[str, Any] = {
            "window": self.window,
            "hold_boundary": True,
            "seed": seed,
            "checkpoint": checkpoint,
        }
        result = learn_trajectories(self, self.network(seed), data[TRAINING], data[VALIDATION], **options)
        checked, predicted = (
            forecast(result.model, data[part, 0], STEPS, hold_boundary=True) for part in (VALIDATION, TEST)
        )
        metrics = costs(result) | rollout_summary(predicted, data[TEST])
        metrics["validation_final_relative"] = rollout_summary(checked, data[VALIDATION])["final_relative"]
        return Outcome(
            metrics,
            {"": result},
            lambda folder: draw_rollouts(folder, data[TEST], {"LNO": predicted}),
            about=ROLLOUT,
        )


def reference_loss(model: Any, initial: jax.Array, targets: jax.Array) -> jax.Array:
    return 0.5 * RolloutLoss(CLIP, hold_boundary=True, cut_gradient=True, score_raw=True)(
        model, initial, targets
    )


@dataclass(frozen=True, kw_only=True)
class HeatReference(Heat):
    default_seed: ClassVar[int] = 7

    def network(self, seed: int) -> LNO:
        return LNO.shared(
            self.points, self.hidden, self.modes, seed=seed, activation=getattr(jax.nn, self.activation)
        )

    def train(
        self, seed: int, checkpoint: Checkpoint | None = None
    ) -> tuple[FitResult, np.ndarray, np.ndarray]:
        """The fit, and the benchmark's predicted and true trajectory."""
        if not 1 <= self.window <= STEPS:
            raise InputError(f"window must be from 1 to {STEPS}, got {self.window}")
        data = self.trajectories()
        result = self.fit(
            self.network(seed),
            *((data[part, 0], data[part, 1 : self.window + 1]) for part in (TRAINING, VALIDATION)),
            loss=reference_loss,
            validation_loss=RolloutLoss(CLIP, hold_boundary=True),
            keep="last",
            shuffle=False,
            checkpoint=checkpoint,
        )
        return (
            result,
            forecast(result.model, data[BENCHMARK, 0], STEPS, clip=CLIP, hold_boundary=True),
            data[BENCHMARK],
        )

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        result, predicted, truth = self.train(seed, checkpoint)
        errors = rollout_summary(predicted, truth)
        exchanged = (
            predicted[0, -1, 0],
            truth[0, -1, 0],
            100 * errors["final_relative"],
            errors["final_max_abs"],
        )
        return Outcome(
            costs(result) | errors,
            {"": result},
            draw=lambda folder: draw_rollouts(folder, truth, {"LNO": predicted}),
            about=ROLLOUT | {"clip": CLIP},
            write=lambda folder: athena.write_exchange_files(folder, *exchanged),
        )


REFERENCE = HeatReference(
    epochs=600,
    batch_size=1,
    window=4,
    optimizer="adamw",
    learning_rate=1e-4,
    schedule="constant",
    clip_gradient=1.0,
)
RECOMMENDED = Heat(activation="identity", epochs=600, batch_size=16, validate_every=10)
