"""The training of athena's Fortran program, step for step."""

from dataclasses import dataclass
from typing import Any

from neurop.errors import InputError
from neurop.settings import Count
from neurop.spec import Pair, Spec
from neurop.training import FitResult, RolloutLoss
from neurop.training.losses import Loss
from neurop.training.settings import Training


def reference_loss(spec: Spec) -> Loss:
    loss = RolloutLoss(spec.clip, spec.hold_boundary, cut_gradient=True, score_raw=True)
    return lambda model, initial, targets: 0.5 * loss(model, initial, targets)


@dataclass(frozen=True, kw_only=True)
class ReferenceTraining(Training):
    """Nothing is scaled or shuffled, only each trajectory's first steps train, and the last weights stay."""

    window: Count = 4

    def learn(
        self, network: Any, spec: Spec, training: Pair, validation: Pair | None, **options: Any
    ) -> FitResult:
        if self.window >= training[1].shape[1]:
            raise InputError(f"window must be from 1 to {spec.steps}, got {self.window}")

        def first_steps(pair: Pair) -> Pair:
            return pair[0], pair[1][:, 1 : self.window + 1]

        return self.fit(
            network,
            first_steps(training),
            validation and first_steps(validation),
            loss=reference_loss(spec),
            validation_loss=RolloutLoss(spec.clip, spec.hold_boundary),
            keep="last",
            shuffle=False,
            checkpoint=options.get("checkpoint"),
        )
