"""The Fourier neural operator (Li et al. 2021, arXiv 2010.08895)."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from neurop.grid import GridKind, check_kind
from neurop.models.operator import Operator, activate, mix_points
from neurop.models.spectral import SpectralConv, check_modes


class FNO(Operator):
    """A pointwise lift, `depth` blocks around a `SpectralConv`, and a two-layer pointwise head.

    `coordinates` appends each point's position to the input. `zero_boundary` makes the output exactly zero
    on the edge of the domain. `padding` is as in `SpectralConv`; None transforms the array as it stands,
    whatever the grid kind, as most FNO codes do.
    """

    modes: tuple[int, ...] = eqx.field(static=True)
    padding: float | None = eqx.field(static=True)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: Sequence[int],
        *,
        width: int = 32,
        depth: int = 4,
        key: PRNGKeyArray,
        head_width: int | None = None,
        grid: GridKind = "periodic",
        padding: float | None = 0.0,
        coordinates: bool = True,
        zero_boundary: bool = False,
    ) -> None:
        check_kind(grid)
        self.in_channels, self.out_channels, self.modes = in_channels, out_channels, check_modes(modes)
        self.width, self.depth, self.head_width = width, depth, width if head_width is None else head_width
        self.dimensions, self.grid, self.padding = len(modes), grid, padding
        self.coordinates, self.zero_boundary = coordinates, zero_boundary
        kind = "periodic" if padding is None else grid
        self._build(
            lambda key: SpectralConv(width, width, modes, key=key, grid=kind, padding=padding or 0.0), key
        )

    def _lift_and_first_block(self, field: Array) -> Array:
        """The lift is linear, so it can follow the transform, which then has a few channels, not `width`."""
        with jax.named_scope("lift"):
            field = jnp.concatenate([self._with_positions(field), jnp.ones_like(field[:, :1])], axis=1)
            lift, block = jnp.column_stack([self.lift.weight, self.lift.bias]), self.blocks[0]
            weight = jnp.matmul(block.bypass.weight, lift, precision="highest")
        convolved = block.convolution.convolve(field, lift)
        with jax.named_scope("blocks.0"):  # The profiler names only the modules that are called.
            with jax.named_scope("bypass"):
                bypassed = mix_points(weight, field)
            return activate(block.bypass.bias, convolved, bypassed)
