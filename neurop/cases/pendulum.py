"""The forced, damped pendulum: forcing in, angle out. A pole-residue LNO beside an FNO of its size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from neurop.cases.learning import FieldRecipe, for_model
from neurop.cases.recipe import Outcome, costs, prefixed, split
from neurop.metrics import error_summary
from neurop.models import PoleResidueLNO
from neurop.models.base import check_counts
from neurop.pde import forcing_expansions, pendulum_forcing, solve_pendulum
from neurop.training import Checkpoint, predict

DURATION = 20.0


@dataclass(frozen=True, kw_only=True)
class Pendulum(FieldRecipe):
    points: int = 128
    poles: int = 4
    training_samples: int = 512
    validation_samples: int = 64
    test_samples: int = 128

    def networks(self, seed: int) -> dict[str, Any]:
        sizes: dict[str, Any] = {"width": self.width, "depth": self.depth, "head_width": self.head_width}
        return {
            "lno": PoleResidueLNO(1, 1, self.poles, key=jax.random.key(seed), duration=DURATION, **sizes),
            "fno": self.fno((1, 1), 1, "nodes", seed),
        }

    def example(self) -> tuple[Any, tuple[int, ...]]:
        return self.networks(0)["lno"], (self.batch_size, 1, self.points)

    def run(self, seed: int, checkpoint: Checkpoint | None = None) -> Outcome:
        sizes = self.split_sizes()
        check_counts(points=self.points)
        expansions = forcing_expansions(seed, sum(sizes))
        times = np.linspace(0, DURATION, 2 * self.points - 1)
        fine = pendulum_forcing(expansions, times), solve_pendulum(expansions, times)
        splits = split(sizes, *(part[:, None].astype(np.float32) for part in fine))
        training, validation, test = ((forcing[..., ::2], angle[..., ::2]) for forcing, angle in splits)

        fits, scores, predictions = {}, {}, {}
        for name, network in self.networks(seed).items():
            fits[name] = self.learn_fields(
                network, training, validation, seed=seed, checkpoint=for_model(checkpoint, name)
            )
            checked, predictions[name.upper()], on_fine = (
                predict(fits[name].model, pair[0]) for pair in (validation, test, splits[2])
            )
            scores[name] = (
                costs(fits[name])
                | {"validation_mean": error_summary(checked, validation[1], "nodes")["mean"]}
                | prefixed("test", error_summary(predictions[name.upper()], test[1], "nodes"))
                | {"transfer_mean": error_summary(on_fine, splits[2][1], "nodes")["mean"]}
            )

        def draw(folder: Path) -> None:
            from neurop.report import figures

            figures.responses(folder / "responses.png", times[::2], *test, predictions)

        return Outcome(
            scores["lno"] | prefixed("fno", scores["fno"]), {"": fits["lno"], "fno_": fits["fno"]}, draw
        )


RECIPE = Pendulum(
    width=8,
    depth=3,
    poles=6,
    modes=(12,),
    epochs=40,
    batch_size=16,
    learning_rate=0.02,
    weight_decay=0.03,
    validate_every=5,
)
