"""Linear algebra on many matrices, shaped (*batch, rows, columns, lanes).

With several lanes the matrices are tiny, and plain arithmetic across the lanes beats a call for each.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Matrices = Float[Array, "*batch _rows _columns lanes"]
Vectors = Float[Array, "*batch _rows lanes"]

SMALL = 4  # Up to this size, no library is called.


def product(left: Matrices, right: Matrices) -> Matrices:
    inner = left.shape[-2]
    if not 0 < inner <= SMALL:
        return jnp.einsum("...ikl,...kjl->...ijl", left, right, precision="highest")
    return jnp.asarray(sum(left[..., k : k + 1, :] * right[..., k : k + 1, :, :] for k in range(inner)))


def apply(matrices: Matrices, vectors: Vectors, *, transposed: bool = False) -> Vectors:
    if transposed:
        return jnp.sum(matrices * vectors[..., None, :], axis=-3)
    return jnp.sum(matrices * vectors[..., None, :, :], axis=-2)


def inverse_root(matrices: Matrices) -> Matrices:
    """The inverse of each Cholesky factor. A row and column of zeros is taken as the identity's."""
    size = matrices.shape[-2]
    identity = jnp.broadcast_to(jnp.eye(size)[:, :, None], matrices.shape)
    matrices = jnp.where(matrices == 0, identity, matrices)
    if size == 1:
        return 1 / jnp.sqrt(matrices)
    if size > SMALL:
        lanes_first = jnp.moveaxis(matrices, -1, 0)
        roots = lax.platform_dependent(
            lanes_first.reshape(-1, size, size),
            # On the CPU a batched LAPACK call waits on XLA's threads, and two at once can deadlock.
            cpu=lambda batch: lax.map(_by_lapack, batch),
            default=jax.vmap(_by_lapack),
        )
        return jnp.moveaxis(roots.reshape(lanes_first.shape), 0, -1)

    def eliminate(k: Array, both: Array) -> Array:
        row = lax.dynamic_slice_in_dim(both, k, 1, axis=-3)
        row = row * lax.rsqrt(lax.dynamic_slice_in_dim(row, k, 1, axis=-2))
        position = lax.broadcasted_iota(k.dtype, both.shape, both.ndim - 3)
        below = both - row[..., :size, :].swapaxes(-3, -2) * row
        return jnp.where(position > k, below, jnp.where(position == k, row, both))

    return lax.fori_loop(0, size, eliminate, jnp.concatenate([matrices, identity], axis=-2))[..., size:, :]


def _by_lapack(matrix: Array) -> Array:
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lax.linalg.triangular_solve(lower, jnp.eye(len(matrix)), left_side=True, lower=True)
