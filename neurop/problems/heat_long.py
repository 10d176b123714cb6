"""A heat problem whose state really changes, and which is rolled out far beyond any training window."""

from dataclasses import dataclass

import numpy as np

from neurop.io.stored import check_size
from neurop.metrics import relative_errors
from neurop.pde import standard_normal
from neurop.problems.heat import Points, heat_trajectories
from neurop.problems.problem import Drawn, Predict, Scores, forecast
from neurop.settings import Count
from neurop.spec import Data, Spec
from neurop.units import Relative

LONG_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class HeatLong(Drawn):
    points: Points = 64
    sine_modes: Count = 8
    alpha: float = 1e-2
    dt: float = 0.05
    steps: Count = 100
    training_samples: Count = 128
    validation_samples: Count = 16
    test_samples: Count = 32

    @property
    def spec(self) -> Spec:
        return Spec(
            shape=(self.points,), grid="nodes", steps=self.steps, time_step=self.dt, hold_boundary=True
        )

    def check(self) -> None:
        check_size(
            "the data", 16 * self.points * (self.samples * max(self.steps, LONG_STEPS) + self.sine_modes)
        )

    def generate(self, seed: int) -> Data:
        amplitudes = standard_normal(seed, (self.samples, self.sine_modes))
        amplitudes /= np.arange(1, self.sine_modes + 1)
        equation = self.alpha, self.dt, self.steps
        fine = heat_trajectories(amplitudes[-self.test_samples :], 2 * self.points - 1, *equation)
        return Data(*self.split(*heat_trajectories(amplitudes, self.points, *equation)), fine)

    def final_errors(self, prediction: np.ndarray, target: np.ndarray) -> dict[str, float]:
        first = Relative(relative_errors(prediction[:, 1], target[:, 1]).mean())
        return super().final_errors(prediction, target) | {"first_step_relative": first}

    def assess(self, predict: Predict, data: Data) -> Scores:
        scores = super().assess(predict, data)
        if "transfer" in scores.predictions:  # As the headline is the last step's error, so is this.
            scores.metrics["transfer_mean"] = scores.metrics["transfer_final_relative"]
        states = scores.predictions["test"]
        late = forecast(predict, states[:, -1], max(0, LONG_STEPS - self.steps), self.spec)[:, -1]
        # The true solution's largest value never grows, so above about 1 the model is unstable.
        scores.metrics["long_growth"] = float(np.max(np.abs(late).max(-1) / np.abs(states[:, 0]).max(-1)))
        return scores
