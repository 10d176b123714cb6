"""The direct solve for values at hand: SuperLU on the host, which has nothing to compile."""

import functools
from typing import Any

import numpy as np

from neurop.pde.darcy_operator import MAX_DIRECT_CONTRAST, MAX_ROUNDS, Operator, settled

# The default panels suit denser matrices than these.
_NARROW = {"panel_size": 1, "relax": 1}


def solve(a: np.ndarray, f: np.ndarray, tolerance: float) -> np.ndarray:
    """One sample's solution in float64, or NaN if refinement does not confirm it."""
    from scipy.sparse import csc_array  # Slow to import, and seldom needed.
    from scipy.sparse.linalg import splu

    unit = a.max().astype(np.float64)
    if unit / a.min() > MAX_DIRECT_CONTRAST:
        return np.full(a.shape, np.nan)
    operator = Operator.of(unit / a.astype(np.float64)[..., None])
    up, down, left, right = operator.faces
    entries = np.stack([up + down + left + right, -up, -down, -left, -right]).ravel()
    order, pattern = _pattern(*up.shape[:2])
    matrix = csc_array((entries[pattern.data], pattern.indices, pattern.indptr), pattern.shape)
    factors = splu(matrix, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}, **_NARROW)
    u: Any = np.zeros((*a.shape, 1))
    load, correction = np.broadcast_to(f, a.shape)[1:-1, 1:-1, None], np.empty(up.shape)
    for _ in range(MAX_ROUNDS):
        correction.reshape(-1)[order] = factors.solve((load - operator(u)).ravel()[order])
        u[1:-1, 1:-1] += correction
        if settled(np.abs(correction).max(), np.abs(u).max(), tolerance):
            return u[..., 0] / unit
    return np.full(a.shape, np.nan)


@functools.lru_cache(maxsize=4)
def _pattern(rows: int, columns: int) -> tuple[np.ndarray, Any]:
    """An order of the nodes, and the matrix in that order, holding the position of each entry."""
    from scipy.sparse import csc_array

    order = _dissect(np.arange(rows * columns).reshape(rows, columns))
    rank = np.pad(np.argsort(order).reshape(rows, columns).astype(np.int32), 1, constant_values=-1)
    node = rank[1:-1, 1:-1]
    other = np.stack([node, rank[:-2, 1:-1], rank[2:, 1:-1], rank[1:-1, :-2], rank[1:-1, 2:]])
    inside = other >= 0
    places = (other[inside], np.broadcast_to(node, other.shape)[inside])
    return order, csc_array((np.flatnonzero(inside), places), (node.size, node.size))


def _dissect(nodes: np.ndarray) -> np.ndarray:
    """Both halves first and the line between them last, which keeps the factors sparse."""
    if nodes.size <= 4:
        return nodes.ravel()
    if nodes.shape[0] < nodes.shape[1]:
        nodes = nodes.T
    middle = len(nodes) // 2
    return np.concatenate([_dissect(nodes[:middle]), _dissect(nodes[middle + 1 :]), nodes[middle]])
