"""The grid-free Laplace neural operator of Cao, Goswami and Karniadakis (arXiv 2303.10528), in 1-D."""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray

from neurop.chunks import CHUNK_POINTS, OwnChunkSize
from neurop.compiling import any_byte_order
from neurop.errors import InputError
from neurop.grid import spacing
from neurop.models.base import Module, check_counts, check_weights, normal, over_samples
from neurop.models.operator import Operator
from neurop.models.spectral import mix_channels


class PoleResidueConv(Module, OwnChunkSize):
    """The causal convolution y_o(t) = Re sum_i sum_k beta_iok int_0^t exp(mu_iok (t - s)) u_i(s) ds.

    Inputs are samples on nodes from 0 to `duration`. The integral is exact for their linear interpolant.
    """

    log_damping: Float[Array, "inputs outputs modes"]
    frequency: Float[Array, "inputs outputs modes"]
    amplitude: Float[Array, "2 inputs outputs modes"]
    in_channels: int = eqx.field(static=True)
    out_channels: int = eqx.field(static=True)
    modes: int = eqx.field(static=True)
    duration: float = eqx.field(static=True)

    def __init__(
        self, in_channels: int, out_channels: int, modes: int, *, key: PRNGKeyArray, duration: float = 1.0
    ) -> None:
        check_counts(in_channels=in_channels, out_channels=out_channels, modes=modes)
        _checked(duration)
        self.in_channels, self.out_channels, self.modes, self.duration = (
            in_channels,
            out_channels,
            modes,
            duration,
        )
        shape = (in_channels, out_channels, modes)
        check_weights(4, *shape)
        draws = normal(key, (4, *shape), 1.0)
        # The poles start spread over the first few oscillations of the interval.
        self.log_damping = 0.5 * draws[0]
        self.frequency = 0.5 * draws[1] + jnp.broadcast_to(jnp.arange(modes), shape)
        self.amplitude = draws[2:] / math.sqrt(in_channels * modes)

    @property
    def poles(self) -> Complex[Array, "inputs outputs modes"]:
        """mu. No value of the weights gives it a positive real part."""
        return jax.lax.complex(-jax.nn.softplus(self.log_damping), self.frequency) * (
            2 * math.pi / self.duration
        )

    @property
    def residues(self) -> Complex[Array, "inputs outputs modes"]:
        """beta."""
        return jax.lax.complex(*self.amplitude) * (2 * math.pi / self.duration)

    def worthwhile_samples(self, points: int) -> int:
        """What building the kernels costs. They grow with the input, so memory limits a long one."""
        return min(2 * self.out_channels, 4 * CHUNK_POINTS // points)

    @any_byte_order
    @functools.partial(jax.jit, static_argnames="duration")
    def __call__(self, field: Float[ArrayLike, "*batch inputs time"], duration: float | None = None) -> Array:
        """`duration` is the length of this input in time, where it is not the layer's own."""
        length = self.duration if duration is None else _checked(duration)
        return over_samples(lambda batch: self._convolve(batch, length), field, self.in_channels, 1)

    def _convolve(self, field: Array, duration: float) -> Array:
        points = field.shape[-1]
        step = duration * spacing(points, "nodes")
        exponents = self.poles * step
        first, second = _phi(exponents)
        # An interval adds its later sample with the weight phi_2, and its earlier one with phi_1 - phi_2.
        later, earlier = _exponential_sums(
            (self.residues * step)[None] * jnp.stack([second, first - second]), exponents, points
        )
        kernel = later + jnp.pad(earlier[..., :-1], [(0, 0), (0, 0), (1, 0)])
        size = _fast_length(2 * points - 1)
        with jax.named_scope("transform"):
            spectrum, response = jnp.fft.rfft(field, size), jnp.fft.rfft(kernel, size)
        mixed = mix_channels(
            jnp.stack([spectrum.real, spectrum.imag]).transpose(3, 0, 1, 2),
            jnp.concatenate([response.real, response.imag], axis=1).transpose(2, 0, 1),
        )
        with jax.named_scope("inverse"):
            result = jnp.fft.irfft(jax.lax.complex(*mixed.transpose(1, 2, 3, 0)), size)[..., :points]
            # No interval ends at the first sample.
            return result - jnp.einsum("si,iot->sot", field[..., 0], later, precision="highest")


class PoleResidueLNO(Operator):
    """The FNO's lift, blocks and head around a `PoleResidueConv` with `modes` poles for each channel pair."""

    modes: int = eqx.field(static=True)
    duration: float = eqx.field(static=True)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: int,
        *,
        width: int = 16,
        depth: int = 3,
        key: PRNGKeyArray,
        head_width: int | None = None,
        duration: float = 1.0,
        coordinates: bool = False,
    ) -> None:
        self.in_channels, self.out_channels, self.modes, self.duration = (
            in_channels,
            out_channels,
            modes,
            duration,
        )
        self.width, self.depth, self.head_width = width, depth, width if head_width is None else head_width
        self.dimensions, self.grid, self.coordinates, self.zero_boundary = 1, "nodes", coordinates, False
        self._build(lambda key: PoleResidueConv(width, width, modes, key=key, duration=duration), key)


def _checked(duration: float) -> float:
    if not 0 < duration < math.inf:
        raise InputError(f"duration must be positive and finite, got {duration}")
    return duration


def _fast_length(least: int) -> int:
    """The smallest length from `least` on that is a power of two times 1, 3, 5 or 9."""
    return min(odd << (math.ceil(least / odd) - 1).bit_length() for odd in (1, 3, 5, 9))


def _phi(z: Array) -> tuple[Array, Array]:
    """phi_1 = (e^z - 1) / z and phi_2 = (phi_1 - 1) / z, by their series where these would cancel."""
    small = jnp.abs(z) < 0.5
    near, far = jnp.where(small, z, 0), jnp.where(small, 1, z)
    series = jnp.zeros_like(z)
    for order in range(13 if z.dtype == jnp.complex128 else 7, -1, -1):
        series = series * near + 1 / math.factorial(order + 2)
    first = jnp.where(small, 1 + near * series, (jnp.exp(far) - 1) / far)
    return first, jnp.where(small, series, (first - 1) / far)


@jax.named_scope("kernel")
def _exponential_sums(weights: Array, exponents: Array, count: int) -> Array:
    """Re sum_k weights[w, i, o, k] exp(n exponents[i, o, k]) for n < count.

    Writing n = q * stride + r turns this into a matrix product that needs 2 sqrt(count) exponentials.
    """
    stride = math.isqrt(count - 1) + 1
    indices = np.arange(stride, dtype=jnp.finfo(exponents.dtype).dtype).reshape(1, 1, 1, -1)
    fine = jnp.exp(exponents[..., None] * indices)
    coarse = weights[..., None] * jnp.exp(exponents[..., None] * (stride * indices))[None]
    sums = jnp.einsum(
        "wiokq,iokr->wioqr",
        jnp.concatenate([coarse.real, -coarse.imag], axis=-2),
        jnp.concatenate([fine.real, fine.imag], axis=-2),
        precision="highest",
    )
    return sums.reshape(*sums.shape[:3], -1)[..., :count]
