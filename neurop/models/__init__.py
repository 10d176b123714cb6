"""Layers and models. Fields are (*batch, channels, *grid)."""

from typing import Any

import equinox as eqx
import jax

from neurop.models.fno import FNO
from neurop.models.laplace import LNO, LaplaceLayer
from neurop.models.pole_residue import PoleResidueConv, PoleResidueLNO
from neurop.models.spectral import SpectralConv
from neurop.models.wrappers import Scaled, Symmetrised

__all__ = [
    "FNO",
    "LNO",
    "LaplaceLayer",
    "PoleResidueConv",
    "PoleResidueLNO",
    "Scaled",
    "SpectralConv",
    "Symmetrised",
    "count_parameters",
]


def count_parameters(model: Any) -> int:
    """The number of real values that training may change."""
    return sum(leaf.size for leaf in jax.tree.leaves(model) if eqx.is_inexact_array(leaf))
