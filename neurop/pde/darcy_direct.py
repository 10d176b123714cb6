"""Direct solves inside a traced program, whose cost does not depend on the coefficient."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from neurop.pde import darcy_dissection
from neurop.pde.darcy_operator import (
    MAX_DIRECT_CONTRAST,
    Interior,
    Nodes,
    Operator,
    peak,
    refine,
    with_boundary,
)
from neurop.pde.small_matrices import apply, inverse_root, product

# Up to this short side, going row by row is about as fast as dissection, and far quicker to compile.
MAX_ROW = 160


def solve(resistance: Nodes, load: Interior, tolerance: float) -> Interior:
    ny, nx, _ = resistance.shape
    if nx > ny:
        return solve(resistance.swapaxes(0, 1), load.swapaxes(0, 1), tolerance).swapaxes(0, 1)
    operator = Operator.of(resistance)
    inverse = _factorise_by_rows(operator) if nx <= MAX_ROW else darcy_dissection.factorise(operator)

    def correct(residual: Interior, _: Array) -> tuple[Nodes, Array]:
        correction = inverse(residual)
        return with_boundary(correction), peak(correction)

    trusted = peak(resistance) * peak(1 / resistance) <= MAX_DIRECT_CONTRAST
    return jnp.where(trusted, refine(operator, load, correct, tolerance), jnp.nan)


def _factorise_by_rows(operator: Operator) -> Callable[[Interior], Interior]:
    """The operator's inverse by block-tridiagonal elimination, with one dense block for each row."""

    def by_row(field: Interior) -> Array:
        return field.swapaxes(1, 2)[..., None]  # (rows, samples, columns, one lane)

    up, down, left, right = map(by_row, operator.faces)
    _, samples, size, _ = up.shape
    same, before, after = (jnp.eye(size, k=offset)[None, :, :, None] for offset in (0, -1, 1))

    def eliminate(previous: Array, faces: Array) -> tuple[Array, Array]:
        up, down, left, right = (face[:, :, None] for face in faces)
        block = same * (up + down + left + right) - before * left - after * right
        root = inverse_root(block - up * previous * up.swapaxes(1, 2))
        inverse = product(root.swapaxes(1, 2), root)
        return inverse, inverse

    _, inverses = lax.scan(
        eliminate, jnp.zeros((samples, size, size, 1)), jnp.stack([up, down, left, right], 1)
    )

    def forward(previous: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        inverse, up, load = row
        partial = apply(inverse, load + up * previous)
        return partial, partial

    def backward(following: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        inverse, down, partial = row
        u = partial + apply(inverse, down * following)
        return u, u

    def substitute(load: Interior) -> Interior:
        zero = jnp.zeros_like(up[0])
        _, partial = lax.scan(forward, zero, (inverses, up, by_row(load)))
        _, u = lax.scan(backward, zero, (inverses, down, partial), reverse=True)
        return u[..., 0].swapaxes(1, 2)

    return substitute
