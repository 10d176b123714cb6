from collections.abc import Callable, Mapping
from typing import NamedTuple


class Comparison(NamedTuple):
    """One row of the table: the same work for "neurop" and for each peer."""

    work: str
    shape: str
    target: float
    contenders: Mapping[str, Callable[[], object]]
    flops: float | None = None
    moved_bytes: float | None = None
    # The peers whose mathematics is not ours, so that their output is not compared.
    different: tuple[str, ...] = ()
    # How many times a call does the work, where that is not once.
    repeats: Mapping[str, int] = {}
