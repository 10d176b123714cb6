"""A heat problem whose state really changes, learned from short windows and rolled out far beyond them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from neurop.cases.heat import heat_trajectories
from neurop.cases.learning import FNORecipe, draw_rollouts, for_model, forecast, learn_trajectories
from neurop.cases.recipe import Outcome, costs, prefixed, split
from neurop.metrics import rollout_summary, step_errors
from neurop.models import LNO
from neurop.models.base import check_counts
from neurop.pde import standard_normal
from neurop.training import Checkpoint

LONG_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class HeatLong(FNORecipe):
    points: int = 64
    sine_modes: int = 8
    alpha: float = 1e-2
    dt: float = 0.05
    steps: int = 100
    window: int = 4
    training_samples: int = 128
    validation_samples: int = 16
    test_samples: int = 32
    hidden: int = 64
    poles: int = 16

    def networks(self, seed: int) -> dict[str, Any]:
        return {
            "fno": self.fno((1, 1), 1, "nodes", seed),
            "lno": LNO(
                self.points, self.hidden, self.poles, key=jax.random.key(seed), activation=jax.nn.gelu
            ),
        }

    def example(self) -> tuple[Any, tuple[int, ...]]:
        return self.networks(0)["fno"], (self.batch_size, 1, self.points)

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        sizes = self.split_sizes()
        check_counts(sine_modes=self.sine_modes, steps=self.steps)
        amplitudes = standard_normal(seed, (sum(sizes), self.sine_modes))
        amplitudes /= np.arange(1, self.sine_modes + 1)
        equation = self.alpha, self.dt, self.steps
        training, validation, test = split(sizes, heat_trajectories(amplitudes, self.points, *equation))
        fine = heat_trajectories(amplitudes[-len(test) :], 2 * self.points - 1, *equation)

        fits, scores, predictions = {}, {}, {}
        for name, network in self.networks(seed).items():
            options: dict[str, Any] = {
                "window": self.window,
                "stride": self.window,
                "hold_boundary": True,
                "seed": seed,
            }
            fits[name] = result = learn_trajectories(
                self, network, training, validation, checkpoint=for_model(checkpoint, name), **options
            )
            # No clipping, so that a blow-up would show.
            both = np.concatenate([validation[:, 0], test[:, 0]])
            states = forecast(result.model, both, max(self.steps, LONG_STEPS), hold_boundary=True)
            checked, predictions[name.upper()] = np.split(states[:, : self.steps + 1], [len(validation)])
            scores[name] = costs(result) | rollout_summary(predictions[name.upper()], test)
            scores[name]["validation_final_relative"] = rollout_summary(checked, validation)["final_relative"]
            scores[name]["first_step_relative"] = float(step_errors(predictions[name.upper()], test)[0][0])
            # The true solution's largest value never grows, so above about 1 the model is unstable.
            scores[name]["long_growth"] = float(
                np.max(np.abs(states[:, -1]).max(axis=-1) / np.abs(both).max(axis=-1))
            )
        on_fine = forecast(fits["fno"].model, fine[:, 0], self.steps, hold_boundary=True)
        scores["fno"]["transfer_final_relative"] = rollout_summary(on_fine, fine)["final_relative"]

        best, other = sorted(
            scores, key=lambda name: np.nan_to_num(scores[name]["validation_final_relative"], nan=np.inf)
        )
        metrics = scores[best] | prefixed("fno", scores["fno"]) | prefixed("lno", scores["lno"])
        metrics["transfer_mean"] = scores["fno"]["transfer_final_relative"]
        return Outcome(
            metrics,
            {"": fits[best], f"{other}_": fits[other]},
            lambda folder: draw_rollouts(folder, test, predictions),
            about={"steps": self.steps, "hold_boundary": True},
        )


RECIPE = HeatLong(
    width=12, depth=2, modes=(12,), epochs=10, batch_size=16, learning_rate=0.02, validate_every=5
)
