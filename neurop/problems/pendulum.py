"""The forced, damped pendulum: the forcing in, the angle out."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from neurop.io.stored import check_size
from neurop.pde import forcing_expansions, pendulum_forcing, solve_pendulum
from neurop.problems.problem import Drawn
from neurop.settings import Count
from neurop.spec import Data, Spec

DURATION = 20.0


@dataclass(frozen=True, kw_only=True)
class Pendulum(Drawn):
    points: Annotated[int, Field(ge=2)] = 128
    training_samples: Count = 512
    validation_samples: Count = 64
    test_samples: Count = 128

    @property
    def spec(self) -> Spec:
        return Spec(shape=(self.points,), grid="nodes", domain={"t": (0.0, DURATION)})

    def check(self) -> None:
        check_size("the data", 64 * self.samples * self.points)

    def generate(self, seed: int) -> Data:
        expansions = forcing_expansions(seed, self.samples)
        times = np.linspace(0, DURATION, 2 * self.points - 1)
        forcing = pendulum_forcing(expansions, times)[:, None].astype(np.float32)
        angle = solve_pendulum(expansions, times)[:, None].astype(np.float32)
        return Data(*self.split(forcing[..., ::2], angle[..., ::2]), self.split(forcing, angle)[-1])
