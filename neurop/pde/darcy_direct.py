"""Nested dissection: a direct solve whose cost does not depend on the coefficient.

Cut each face in the middle and call the cut a port. A box of nodes is then described by the matrix that
turns the potentials on its ports into currents. Joining two boxes eliminates the ports between them. All
boxes of one level are joined at once, from single nodes up to the whole grid.

Matrices are shaped (samples, boxes, ports, ports, lanes). Small boxes lie side by side in the lanes, one
tile of the grid in each, so that their arithmetic vectorises. Larger ones go through LAPACK, in one lane.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from neurop.pde.darcy_operator import Interior, Operator, refine

TILE = 8
_Solver = Callable[[Array], Array]


class _Join(NamedTuple):
    """One level. A pair's ports are listed as: shared in the first box, shared in the second, kept."""

    shared: int
    box: np.ndarray  # (pairs, 2): the two boxes; one past the last stands for an empty box.
    owner: np.ndarray  # For each listed port, which of the two it belongs to,
    port: np.ndarray  # and its number there.


def solve(coefficient: Float[Array, "ny nx samples"], load: Interior, tolerance: float) -> Array:
    operator = Operator.of(coefficient)
    inverse = _factorise(operator)
    return refine(operator, load, lambda residual, _: inverse(residual), tolerance)


def _factorise(operator: Operator) -> _Solver:
    rows, columns, samples = operator.faces[0].shape
    height, width = (min(TILE, 2 ** (size - 1).bit_length()) for size in (rows, columns))
    down, across = -(-rows // height), -(-columns // width)

    def to_tiles(field: Array) -> Array:
        field = jnp.pad(field, ((0, down * height - rows), (0, across * width - columns), (0, 0)))
        field = field.reshape(down, height, across, width, samples).transpose(1, 3, 4, 0, 2)
        return field.reshape(1, height * width, 1, -1)

    def from_tiles(field: Array) -> Array:
        field = field.reshape(height, width, samples, down, across).transpose(3, 0, 4, 1, 2)
        return field.reshape(down * height, across * width, samples)[:rows, :columns]

    # Half a face conducts twice as well. A face on the boundary has no port: it leaks to zero potential.
    row, column = np.arange(rows)[:, None, None], np.arange(columns)[None, :, None]
    inner = (row > 0, row < rows - 1, column > 0, column < columns - 1)
    halves = [jnp.where(has_port, 2 * face, 0) for has_port, face in zip(inner, operator.faces, strict=True)]
    total = to_tiles(sum(map(jnp.maximum, halves, operator.faces)))
    total = jnp.where(total > 0, total, 1)
    ports = jnp.concatenate([to_tiles(half) for half in halves], axis=2)
    ports, total = lax.optimization_barrier((ports, total))
    share = ports / total
    matrix = ports[:, :, :, None] * (np.eye(4)[None, None, :, :, None] - share[:, :, None])

    matrix, within_tiles = _eliminate(matrix, _joins(height, width, 1, 1, closed=False))
    _, across_tiles = _eliminate(
        jnp.moveaxis(matrix[0, 0], -1, 0).reshape(samples, down * across, *matrix.shape[2:4], 1),
        _joins(down, across, height, width, closed=True),
    )

    def solve_tiles(currents: Array) -> Array:
        potentials = across_tiles(currents[0, 0].T.reshape(samples, down * across, -1, 1), jnp.zeros_like)
        return potentials.reshape(samples * down * across, -1).T[None, None]

    def inverse(load: Array) -> Array:
        load = to_tiles(load)
        potentials = within_tiles(share * load, solve_tiles)
        return from_tiles(load / total + jnp.sum(share * potentials, axis=2, keepdims=True))

    return inverse


def _joins(down: int, across: int, height: int, width: int, *, closed: bool) -> Iterator[_Join]:
    """The levels that join down x across boxes, whose ports run: top, bottom, left, right."""
    boxes = np.arange(down * across).reshape(down, across)
    lengths = [width, width, height, height]
    while boxes.size > 1:
        sides = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
        axis = int(boxes.shape[0] == 1 or (boxes.shape[1] > 1 and width < height))
        lined_up = boxes.swapaxes(0, axis)
        lined_up = np.pad(lined_up, ((0, len(lined_up) % 2), (0, 0)), constant_values=boxes.size)
        pairs = np.stack([lined_up[0::2], lined_up[1::2]], axis=-1).swapaxes(0, axis)
        near, far = 2 * axis, 2 * axis + 1
        kept = [[(0, side), (1, side)] for side in range(4)]
        kept[near], kept[far] = [(0, near)], [(1, far)]
        if closed and pairs.shape[axis] == 1:  # These sides now lie on the boundary.
            kept[near] = kept[far] = []
        listed = [(0, far), (1, near), *(piece for side in kept for piece in side)]
        yield _Join(
            lengths[far],
            pairs.reshape(-1, 2),
            np.concatenate([np.full(lengths[side], owner) for owner, side in listed]),
            np.concatenate([sides[side] for _, side in listed]),
        )
        lengths = [sum(lengths[side] for _, side in pieces) for pieces in kept]
        height, width = (height, 2 * width) if axis else (2 * height, width)
        boxes = np.arange(pairs.size // 2).reshape(pairs.shape[:2])


def _eliminate(matrix: Array, joins: Iterator[_Join]) -> tuple[Array, Callable[[Array, _Solver], Array]]:
    levels = []
    for k, box, owner, port in joins:
        samples, boxes, ports, _, lanes = matrix.shape
        index = box[:, owner] * ports + port
        flat = matrix.reshape(samples, boxes * ports, ports, lanes)

        def block(rows: slice, columns: slice) -> Array:
            same_box = np.equal.outer if rows.stop - rows.start < 0 else None
            same_box = lax.optimization_barrier(jnp.asarray(owner[rows]))[:, None] == owner[None, columns]
            entries = _take(_take(flat, index[:, rows], 1), port[columns], 3)
            return jnp.where(same_box[None, None, :, :, None], entries, 0)

        first, second, kept = slice(0, k), slice(k, 2 * k), slice(2 * k, len(port))
        pivot = block(first, first) + block(second, second)
        coupling = block(first, kept) + block(second, kept)
        root = _inverse_root(pivot)
        coupling = _product(root, coupling)
        matrix = block(kept, kept) - _product(coupling.swapaxes(2, 3), coupling)
        levels.append((k, index, boxes, ports, root, coupling))

    def substitute(currents: Array, solve_rest: _Solver, depth: int = 0) -> Array:
        if depth == len(levels):
            return solve_rest(currents)
        k, index, boxes, ports, root, coupling = levels[depth]
        samples, *_, lanes = currents.shape
        listed = _take(currents.reshape(samples, -1, lanes), index, 1)
        partial = _apply(root, listed[:, :, :k] + listed[:, :, k : 2 * k])
        kept = substitute(listed[:, :, 2 * k :] - _apply(coupling.swapaxes(2, 3), partial), solve_rest, depth + 1)
        shared = _apply(root.swapaxes(2, 3), partial - _apply(coupling, kept))
        back = np.full((boxes + 1) * ports, index.size)
        back[index.ravel()] = np.arange(index.size)
        listed = jnp.concatenate([shared, shared, kept], axis=2).reshape(samples, -1, lanes)
        return _take(listed, back.reshape(-1, ports)[:boxes], 1)

    return matrix, substitute


def _take(array: Array, index: np.ndarray, axis: int) -> Array:
    """Entries along an axis; an index past the end gives 0."""
    inside = index < array.shape[axis]
    taken = jnp.take(array, index.astype(np.int32), axis, mode="clip")
    if inside.all():
        return taken
    return jnp.where(inside.reshape((1,) * axis + index.shape + (1,) * (array.ndim - axis - 1)), taken, 0)


def _product(left: Array, right: Array) -> Array:
    if left.shape[-1] == 1:
        return jnp.matmul(left[..., 0], right[..., 0], precision="highest")[..., None]
    return lax.optimization_barrier(sum(left[:, :, :, [k]] * right[:, :, [k]] if 0 else left[:, :, :, k:k+1] * right[:, :, k:k+1] for k in range(left.shape[3])))


def _apply(matrix: Array, vector: Array) -> Array:
    return lax.optimization_barrier(jnp.sum(matrix * vector[:, :, None], axis=3))


def _inverse_root(pivot: Array) -> Array:
    size = pivot.shape[2]
    identity = jnp.broadcast_to(jnp.eye(size)[None, None, :, :, None], pivot.shape)
    pivot = jnp.where(pivot == 0, identity, pivot)  # Ports outside the grid touch nothing.
    if pivot.shape[-1] == 1:
        lower = lax.linalg.cholesky(pivot[..., 0], symmetrize_input=False)
        return lax.linalg.triangular_solve(lower, identity[..., 0], left_side=True, lower=True)[..., None]
    rest, rows = jnp.concatenate([pivot, identity], axis=3), []
    for k in range(size):
        row = rest[:, :, :1] * lax.rsqrt(rest[:, :, :1, k : k + 1])
        rest = rest[:, :, 1:] - row[:, :, :, k + 1 : size].swapaxes(2, 3) * row
        rows.append(row[:, :, :, size:])
    return jnp.concatenate(rows, axis=2)
