"""Nested dissection: the direct solve for large grids.

Cut each face in the middle and call the cut a port. A box of nodes is then described by the matrix that
turns the potentials on its ports into currents. Joining two boxes eliminates the ports between them. All
boxes of a level are joined at once, along each axis in turn, from single nodes up to the whole grid.

Arrays are shaped (samples, boxes along the joining axis, boxes along the other, *ports, lanes). Small boxes
lie side by side in the lanes, a tile of the grid in each, so that they vectorise; large ones use one lane.
A box's "ends" are its two sides across the joining axis, and its "flanks" are the other two.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from neurop.pde.darcy_operator import Interior, Operator
from neurop.pde.small_matrices import apply, inverse_root, product

TILE = 8
_Ports = tuple[Array, Array]  # Values on the ends and on the flanks, each with ports shaped (2, length).
_Solver = Callable[[Array, Array], _Ports]


class _Boxes(NamedTuple):
    """Three blocks of each box's symmetric matrix, with ports shaped (2, length, 2, length)."""

    ends: Array
    mixed: Array  # Rows on the ends, columns on the flanks.
    flanks: Array


def factorise(operator: Operator) -> Callable[[Interior], Interior]:
    """The operator's inverse, in O(n^3) time and O(n^2 log n) memory on n x n nodes."""
    rows, columns, samples = operator.faces[0].shape
    # Multiples of four, so that the levels with the most boxes have no odd one out.
    down, across = (4 * -(-size // (4 * TILE)) for size in (rows, columns))

    def to_tiles(field: Array) -> Array:
        field = jnp.pad(field, ((0, down * TILE - rows), (0, across * TILE - columns), (0, 0)))
        field = field.reshape(down, TILE, across, TILE, samples).transpose(1, 3, 4, 0, 2)
        return field.reshape(1, TILE, TILE, 1, 1, -1)

    def from_tiles(field: Array) -> Array:
        field = field.reshape(TILE, TILE, samples, down, across).transpose(3, 0, 4, 1, 2)
        return field.reshape(down * TILE, across * TILE, samples)[:rows, :columns]

    def from_lanes(array: Array) -> Array:
        return jnp.moveaxis(array, -1, 0).reshape(samples, down, across, *array.shape[3:-1], 1)

    def to_lanes(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(samples * down * across, 1, 1, 1, *array.shape[3:-1]), 0, -1)

    # Half a face conducts twice as well. A face on the boundary has no port: it leaks to zero potential.
    row, column = jnp.arange(rows)[:, None, None], jnp.arange(columns)[None, :, None]
    inner = (row > 0, row < rows - 1, column > 0, column < columns - 1)
    halves = [jnp.where(has_port, 2 * face, 0) for has_port, face in zip(inner, operator.faces, strict=True)]
    total = to_tiles(jnp.asarray(sum(map(jnp.maximum, halves, operator.faces))))
    total = jnp.where(total > 0, total, 1)  # Nodes that only fill up a tile.
    ports = jnp.concatenate([to_tiles(half) for half in halves], axis=3)
    share = ports / total
    matrix = (
        _block_diagonal(ports[..., None, :], 3, 5) - ports[..., None, None, :] * share[:, :, :, None, None]
    )
    nodes = _Boxes(matrix[:, :, :, :2, :, :2], matrix[:, :, :, :2, :, 2:], matrix[:, :, :, 2:, :, 2:])
    tiles, within_tiles = _join_all(nodes, outermost=False)
    _, across_tiles = _join_all(_Boxes(*map(from_lanes, tiles)), outermost=True)

    def solve_tiles(*currents: Array) -> _Ports:
        ends, flanks = across_tiles(lambda ends, flanks: (0 * ends, 0 * flanks))(*map(from_lanes, currents))
        return to_lanes(ends), to_lanes(flanks)

    def inverse(load: Interior) -> Interior:
        load = to_tiles(load)
        potentials = within_tiles(solve_tiles)(*jnp.split(share * load, 2, axis=3))
        return from_tiles(load / total + jnp.sum(share * jnp.concatenate(potentials, 3), 3, keepdims=True))

    return inverse


def _join_all(boxes: _Boxes, *, outermost: bool) -> tuple[_Boxes, Callable[[_Solver], _Solver]]:
    """The one box that holds all, and a function that turns a solver for its ports into one for theirs."""
    along, other = boxes.ends.shape[1:3]
    if along == other == 1:
        return boxes, lambda solver: solver
    extend: Callable[[_Solver], _Solver]
    if along == 1:
        turned = _Boxes(
            *(block.swapaxes(1, 2) for block in (boxes.flanks, _transposed(boxes.mixed), boxes.ends))
        )
        joined, extend = turned, _turned
    else:
        joined, extend = _join(boxes, on_boundary=outermost and along == 2)
    whole, extend_joined = _join_all(joined, outermost=outermost)
    return whole, lambda solver: extend(extend_joined(solver))


def _turned(solver: _Solver) -> _Solver:
    def solve(ends: Array, flanks: Array) -> _Ports:
        flanks, ends = solver(flanks.swapaxes(1, 2), ends.swapaxes(1, 2))
        return ends.swapaxes(1, 2), flanks.swapaxes(1, 2)

    return solve


def _join(boxes: _Boxes, *, on_boundary: bool) -> tuple[_Boxes, Callable[[_Solver], _Solver]]:
    """Join boxes in pairs, and turn the result for the next level. Ends `on_boundary` lose their ports."""
    count, width, height = boxes.ends.shape[1], boxes.ends.shape[4], boxes.flanks.shape[4]
    kept = 0 if on_boundary else width
    (ends_a, ends_b), (mixed_a, mixed_b), (flanks_a, flanks_b) = map(_pairs, boxes)
    *lead, lanes = (*ends_a.shape[:3], ends_a.shape[-1])

    def flat(ends: Array, flanks: Array, *rows: int) -> Array:
        parts = [flanks.reshape(*lead, *rows, 4 * height, lanes), ends.reshape(*lead, *rows, 2 * kept, lanes)]
        return jnp.concatenate(parts, axis=-2)

    root = inverse_root(ends_a[:, :, :, 1, :, 1] + ends_b[:, :, :, 0, :, 0])
    to_ends = _either(ends_a[:, :, :, 1, :, 0, :kept], ends_b[:, :, :, 0, :, 1, :kept], 4)
    coupling = product(root, flat(to_ends, _either(mixed_a[:, :, :, 1], mixed_b[:, :, :, 0], 5), width))
    via_flanks, via_ends = jnp.split(coupling, [4 * height], axis=4)

    def reduced(own: Array, rows: Array, columns: Array) -> Array:
        shape = (*lead, 2, rows.shape[4] // 2, 2, columns.shape[4] // 2, lanes)
        return (product(rows.swapaxes(3, 4), -columns).reshape(own.shape) + own).reshape(shape)

    own_flanks = _block_diagonal(_either(flanks_a, flanks_b, 4), 4, 7)
    own_mixed = _either(mixed_a[:, :, :, 0, :kept], mixed_b[:, :, :, 1, :kept], 5)
    own_ends = _either(ends_a[:, :, :, 0, :kept, 0, :kept], ends_b[:, :, :, 1, :kept, 1, :kept], 3)
    joined = _Boxes(
        reduced(own_flanks, via_flanks, via_flanks),
        reduced(_block_diagonal(jnp.moveaxis(own_mixed, 3, 6), 4, 6), via_flanks, via_ends),
        reduced(_block_diagonal(own_ends, 3, 5), via_ends, via_ends),
    )

    def extend(solver: _Solver) -> _Solver:
        def solve(ends: Array, flanks: Array) -> _Ports:
            first, second = _pairs(ends)
            partial = apply(root, first[:, :, :, 1] + second[:, :, :, 0])
            outer = _either(first[:, :, :, 0, :kept], second[:, :, :, 1, :kept], 3)
            currents = flat(outer, _either(*_pairs(flanks), 4)) - apply(coupling, partial, transposed=True)
            flanks, outer = jnp.split(currents, [4 * height], axis=3)
            flanks, outer = solver(
                flanks.reshape(*lead, 2, 2 * height, lanes), outer.reshape(*lead, 2, kept, lanes)
            )
            shared = apply(root, partial - apply(coupling, flat(outer, flanks)), transposed=True)
            start, stop = (shared, shared) if on_boundary else (outer[:, :, :, 0], outer[:, :, :, 1])
            ends = _either(_either(start, shared, 3), _either(shared, stop, 3), 3)
            flanks = flanks.reshape(*lead, 2, 2, height, lanes).swapaxes(3, 4)
            return _unpaired(ends, count), _unpaired(flanks, count)

        return solve

    return joined, extend


def _pairs(array: Array) -> tuple[Array, Array]:
    """The first and second box of each pair, with the two axes of boxes swapped."""
    if array.shape[1] % 2:  # The odd one out meets an empty box.
        array = jnp.concatenate([array, jnp.zeros_like(array[:, :1])], axis=1)
    first, second = (lax.slice_in_dim(array, start, None, 2, axis=1).swapaxes(1, 2) for start in (0, 1))
    return first, second


def _unpaired(array: Array, count: int) -> Array:
    samples, other, pairs, _, *ports = array.shape
    return array.reshape(samples, other, 2 * pairs, *ports).swapaxes(1, 2)[:, :count]


def _either(first: Array, second: Array, axis: int) -> Array:
    """`jnp.stack` as a selection, which XLA fuses into one vectorised loop."""
    first, second = jnp.expand_dims(first, axis), jnp.expand_dims(second, axis)
    return jnp.where(_position(2, axis, first.ndim) == 0, first, second)


def _block_diagonal(blocks: Array, axis: int, new_axis: int) -> Array:
    """Spread `axis` over the diagonal that it forms with a new one."""
    blocks = jnp.expand_dims(blocks, new_axis)
    row, column = (_position(blocks.shape[axis], where, blocks.ndim) for where in (axis, new_axis))
    return jnp.where(row == column, blocks, 0)


def _position(size: int, axis: int, ndim: int) -> Array:
    return lax.broadcasted_iota(jnp.int32, [size if other == axis else 1 for other in range(ndim)], axis)


def _transposed(block: Array) -> Array:
    return block.transpose(0, 1, 2, 5, 6, 3, 4, 7)
