"""Baseline files: where they lie, and reading them with a reason when that fails."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

FORMAT = 1
GATES = ("accuracy", "timing")
MOST_JSON_BYTES = 4 * 2**20


class GateError(Exception):
    """Ends a gate with a failing status. `acceptable` says that updating the baseline is a cure."""

    def __init__(self, status: str, summary: str, *, acceptable: bool = True) -> None:
        super().__init__(summary)
        self.status, self.summary, self.acceptable = status, summary, acceptable


def path_of(root: Path, gate: str, test: str) -> Path:
    """The name is for people; its hash keeps apart tests that differ only in case or punctuation."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", ".", test.replace(".py::", "::"))[-100:].strip(".")
    return root / gate / f"{readable}-{digest(test.encode())[:8]}.json"


def gpu_variant(path: Path) -> Path:
    return path.with_suffix(".gpu.json")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def corrupt(path: Path, reason: object) -> GateError:
    return GateError("corrupt baseline", f"{path.name} is corrupt: {reason}")


def read_bytes(path: Path, most: int) -> bytes:
    if not path.is_file():
        raise GateError("missing baseline", f"no baseline: {path.parent.name}/{path.name} is missing")
    if path.stat().st_size > most:
        raise corrupt(path, f"it is larger than the limit of {most // 2**20} MiB")
    return path.read_bytes()


def read(path: Path, layout: dict[str, Any]) -> dict[str, Any]:
    """The baseline at `path`, which must have the common fields and those of `layout`."""
    try:
        baseline = json.loads(read_bytes(path, MOST_JSON_BYTES))
        _check(baseline, {"format": int})
        if baseline["format"] > FORMAT:
            summary = f"{path.name} has format {baseline['format']}, newer than {FORMAT}; upgrade neurop"
            raise GateError("newer format", summary, acceptable=False)
        _check(baseline, {"test": str, "environment": dict, **layout})
    except (ValueError, OverflowError, RecursionError) as error:
        raise corrupt(path, error) from None
    return baseline


def _check(value: Any, layout: Any, where: str = "") -> None:
    """A layout is a type, [layout of each item], {key: layout} or {str: layout of each value}.

    `float` stands for any finite number that is not negative.
    """
    kind: Any = type(layout) if isinstance(layout, list | dict) else layout
    if kind is float:
        if type(value) not in (int, float) or not math.isfinite(value) or value < 0:
            raise ValueError(f"{where} is {value!r:.40}, not a finite number of at least 0")
    elif not isinstance(value, kind):
        raise ValueError(f"{where or 'its content'} is absent or of the wrong type")
    elif kind is list:
        for index, item in enumerate(value):
            _check(item, layout[0], f"{where}[{index}]")
    elif kind is dict and layout is not dict:
        for key, inner in (dict.fromkeys(value, layout[str]) if str in layout else layout).items():
            _check(value.get(key), inner, f"{where}.{key}" if where else key)
