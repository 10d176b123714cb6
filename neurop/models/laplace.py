"""The Laplace layer and network of athena's example `lno_rollout`, which live on one fixed grid."""

import math
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from neurop.compiling import native
from neurop.errors import InputError
from neurop.models.base import Module, check_counts, check_weights, normal

Activation = Callable[[Array], Array]


class LaplaceLayer(Module):
    """y = activation(D (residues * (E u)) + W u + b) along the last axis.

    E[k, j] = exp(-poles[k] x[j]) and D[o, k] = exp(-poles[k] x[o]), with x running evenly from 0 to 1.
    The bypass W ties the layer to its numbers of points.
    """

    poles: Float[Array, " modes"]
    residues: Float[Array, " modes"]
    bypass: Float[Array, "out_points in_points"]
    bias: Float[Array, " out_points"]
    in_points: int = eqx.field(static=True)
    out_points: int = eqx.field(static=True)
    modes: int = eqx.field(static=True)
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        in_points: int,
        out_points: int,
        modes: int,
        *,
        key: PRNGKeyArray,
        activation: Activation = jax.nn.identity,
    ) -> None:
        check_counts(in_points=in_points, out_points=out_points, modes=modes)
        self.in_points, self.out_points, self.modes, self.activation = (
            in_points,
            out_points,
            modes,
            activation,
        )
        check_weights(in_points + modes, out_points + modes)
        residue_key, bypass_key = jax.random.split(key)
        self.poles = jnp.asarray(_first_poles(modes))
        self.residues = normal(residue_key, (modes,), 1 / in_points)
        self.bypass = normal(bypass_key, (out_points, in_points), 1 / math.sqrt(in_points))
        self.bias = jnp.zeros(out_points)

    def __call__(self, field: Float[ArrayLike, "*batch in_points"]) -> Float[Array, "*batch out_points"]:
        field = jnp.asarray(native(field))
        if field.shape[-1:] != (self.in_points,):
            raise InputError(f"the layer is tied to {self.in_points} points, got shape {field.shape}")

        def basis(points: int) -> Array:
            return jnp.exp(-jnp.outer(self.poles, jnp.asarray(np.linspace(0, 1, points), self.poles.dtype)))

        rows = field.reshape(-1, self.in_points)
        with jax.named_scope("transform"):
            amplitudes = jnp.inner(rows, basis(self.in_points), precision="highest")
        with jax.named_scope("mixing"):
            amplitudes *= self.residues[None]
        with jax.named_scope("inverse"):
            result = jnp.matmul(amplitudes, basis(self.out_points), precision="highest")
        with jax.named_scope("bypass"):
            result += jnp.inner(rows, self.bypass, precision="highest") + self.bias[None]
        with jax.named_scope("activation"):
            return self.activation(result).reshape(*field.shape[:-1], self.out_points)


class LNO(Module):
    """Two Laplace layers, points -> hidden -> points; the second is linear."""

    layers: tuple[LaplaceLayer, LaplaceLayer]
    points: int = eqx.field(static=True)
    hidden: int = eqx.field(static=True)
    modes: int = eqx.field(static=True)
    activation: Activation = eqx.field(static=True)

    def __init__(
        self, points: int, hidden: int, modes: int, *, key: PRNGKeyArray, activation: Activation = jax.nn.relu
    ) -> None:
        check_counts(points=points, hidden=hidden)
        self.points, self.hidden, self.modes, self.activation = points, hidden, modes, activation
        first, second = jax.random.split(key)
        self.layers = (
            LaplaceLayer(points, hidden, modes, key=first, activation=activation),
            LaplaceLayer(hidden, points, modes, key=second),
        )

    @classmethod
    def shared(
        cls, points: int, hidden: int, modes: int, *, seed: int = 7, activation: Activation = jax.nn.relu
    ) -> "LNO":
        """The network with the deterministic weights that athena's Fortran program starts from."""
        draws = _congruential_draws(seed)

        def fill(layer: LaplaceLayer) -> LaplaceLayer:
            n_in, n_out = layer.in_points, layer.out_points
            residues, bypass, bias = (np.fromiter(draws, np.float32, n) for n in (modes, n_in * n_out, n_out))
            # The Fortran program reshapes twice in column order: a scramble, not a transpose.
            bypass = bypass.reshape(n_in, n_out).T.reshape(n_in, n_out).T
            values = jax.device_put((_first_poles(modes), residues, bypass, bias))
            return eqx.tree_at(
                lambda layer: (layer.poles, layer.residues, layer.bypass, layer.bias), layer, values
            )

        outline = jax.eval_shape(
            lambda: cls(points, hidden, modes, key=jax.random.key(0), activation=activation)
        )
        return eqx.tree_at(lambda model: model.layers, outline, tuple(map(fill, outline.layers)))

    def __call__(self, field: Float[ArrayLike, "*batch points"]) -> Float[Array, "*batch points"]:
        return self.layers[1](self.layers[0](field))


def _first_poles(modes: int) -> np.ndarray:
    return np.arange(1, modes + 1, dtype=np.float32) * np.float32(np.pi)


def _congruential_draws(state: int) -> Iterator[np.float32]:
    modulus = 2147483647
    while True:
        state = (1103515245 * state + 12345) % modulus
        yield np.float32(0.05) * (2 * np.float32(state) / np.float32(modulus) - 1)
