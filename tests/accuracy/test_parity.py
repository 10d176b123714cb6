"""`heat-reference` against athena's Fortran program."""

import dataclasses
import functools
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

from neurop.cases import reference, run_case
from neurop.cases.architectures import Laplace
from neurop.cases.parity import check_parity
from neurop.training import RolloutLoss

FORTRAN = Path(__file__).parents[2] / "baselines" / "parity"


def compare(epochs):
    return check_parity(FORTRAN / f"fortran_benchmark_{epochs}_epochs.txt", changes={"epochs": epochs})


@pytest.mark.parametrize(
    ("epochs", "error", "state_limit", "error_limit"),
    [(0, 0.968628, 1e-6, 1e-6), (20, 0.773296, 2e-5, 2e-5), (600, 0.294401, 1e-2, 3e-3)],
)
def test_final_state(epochs, error, state_limit, error_limit):
    parity = compare(epochs)
    assert parity.holds
    assert parity.reference_difference < 1e-6
    assert parity.predicted_difference < state_limit
    assert parity.error == pytest.approx(error, abs=error_limit)
    assert parity.persistence_error == pytest.approx(0.000956, abs=1e-6)


def test_loss_curves():
    _, training, validation = np.loadtxt(FORTRAN / "losses.csv", delimiter=",", skiprows=1).T
    history = run_case("heat-reference").fits["lno"].history
    # The Fortran log divides the sum of 16 losses by 64.
    for ours, theirs, limit in (
        (history["loss"] / 4, training, 5e-2),
        (history["validation"], validation, 5e-3),
    ):
        np.testing.assert_allclose(ours[:20], theirs[:20], rtol=5e-5)
        np.testing.assert_allclose(ours, theirs, rtol=limit)


def unscrambled(network):
    def undo(layer):
        draws = layer.bypass.T.reshape(layer.bypass.shape).T.ravel()
        return eqx.tree_at(lambda layer: layer.bypass, layer, draws.reshape(layer.in_points, -1).T)

    return eqx.tree_at(lambda model: model.layers, network, tuple(map(undo, network.layers)))


def frozen_poles(loss, model, *batch):
    def poles(model):
        return [layer.poles for layer in model.layers]

    return loss(eqx.tree_at(poles, model, replace_fn=jax.lax.stop_gradient), *batch)


RAW = RolloutLoss(clip=4.0, hold_boundary=True, score_raw=True)
BUILD, LOSS = Laplace.build, reference.reference_loss
NORM_CLIPPING = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-4))
WRONG_VARIANTS = {
    "unscrambled": (Laplace, "build", lambda *arguments: unscrambled(BUILD(*arguments))),
    "gradient through the rollout": (
        reference,
        "reference_loss",
        lambda spec: lambda *batch: 0.5 * RAW(*batch),
    ),
    "norm clipping": (reference.ReferenceTraining, "make_optimizer", lambda self, samples: NORM_CLIPPING),
    "no half": (reference, "reference_loss", lambda spec: dataclasses.replace(RAW, cut_gradient=True)),
    "frozen poles": (reference, "reference_loss", lambda spec: functools.partial(frozen_poles, LOSS(spec))),
}


@pytest.mark.parametrize("variant", WRONG_VARIANTS)
def test_a_wrong_variant_fails(variant, monkeypatch):
    monkeypatch.setattr(*WRONG_VARIANTS[variant])
    parity = compare(20)
    assert not parity.holds
    assert parity.predicted_difference > 2e-5 > parity.reference_difference
