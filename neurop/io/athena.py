"""The text files that athena's Fortran example `lno_rollout` reads and writes."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from neurop.errors import InputError
from neurop.files import PathLike, write_json, write_text

SAMPLES = 24
COEFFICIENTS = ("c1", "c2", "c3")
ERROR_NAMES = ("fortran_rel_error_pct", "fortran_max_abs_error")

# Fortran drops the leading zero and writes D for a double's exponent; spreadsheets use decimal commas.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?", re.IGNORECASE)
_ERROR_LINE = re.compile(rf"({'|'.join(ERROR_NAMES)})\s*=(.*)")
_STATE_LINE = re.compile(r"final_state_\s*(\d{1,18})\s*_pred\s*=(.*?)[,;\s]\s*ref\s*=(.*)")


@dataclass(frozen=True)
class Benchmark:
    """What the Fortran program reports of the last state of its benchmark rollout."""

    relative_error_percent: float
    max_abs_error: float
    predicted: np.ndarray
    reference: np.ndarray


def read_coefficients(path: PathLike) -> np.ndarray:
    """Read rows of sample, c1, c2, c3 into an array of shape (24, 3), ordered by sample."""
    header = ["sample", *COEFFICIENTS]
    rows: dict[int, list[float]] = {}
    decimal_marks: set[str] = set()
    lines = _lines(path)
    for where, line in lines:
        cells = _cells(line.partition("#")[0])
        numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells if cell]
        if not rows and not any(numbers[:1]) and sum(numbers) < 3:  # A title, or the header.
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in _cells(line.lstrip("#").split("#")[0])]
            named = set(COEFFICIENTS) & set(names)
            header = names if len(named) == 3 else header
            if len(named) == 2 and len(names) in (3, 4) and any(names[int(c[1]) - 4] != c for c in named):
                raise InputError(
                    f"{where}: the header is not in the usual order, so it must name c1, c2 and c3"
                )
        elif numbers:
            sample, *values = (_number(cell, where) for cell in _in_order(cells, header, where))
            decimal_marks.update(re.findall("[.,]", "".join(cells)))
            if len(decimal_marks) > 1:
                raise InputError(f"{where}: the table mixes decimal points and commas; use one of them")
            if sample not in range(1, SAMPLES + 1):
                raise InputError(f"{where}: sample {sample:g} is not a whole number from 1 to {SAMPLES}")
            if sample in rows:
                raise InputError(f"{where}: sample {sample:g} appears twice")
            rows[int(sample)] = values
    if missing := [str(sample) for sample in range(1, SAMPLES + 1) if sample not in rows]:
        lacking = f"no row for sample {', '.join(missing)}" if rows else "rows are sample, c1, c2, c3"
        raise InputError(f"{lines[-1][0]}: the table ends after {len(rows)} of {SAMPLES} rows; {lacking}")
    return np.array([rows[sample] for sample in sorted(rows)])


def read_benchmark(path: PathLike) -> Benchmark:
    """Read `fortran_benchmark.txt`: two errors, then a predicted and a true value for each point."""
    errors: dict[str, float] = {}
    states: list[tuple[float, float]] = []
    lines = _lines(path)
    for where, line in lines:
        text = line.partition("#")[0].strip().lower()
        if match := _ERROR_LINE.fullmatch(text):
            if match[1] in errors:
                raise InputError(f"{where}: {match[1]} appears twice")
            errors[match[1]] = _number(match[2], where)
        elif match := _STATE_LINE.fullmatch(text):
            if int(match[1]) != len(states) + 1:
                raise InputError(f"{where}: expected point {len(states) + 1}, got point {int(match[1])}")
            states.append((_number(match[2], where), _number(match[3], where)))
        elif text:
            forms = f"{'=X, '.join(ERROR_NAMES)}=X or final_state_N_pred=X,ref=Y"
            raise InputError(f"{where}: expected {forms}, got {line[:80]!r}")
    missing = [name for name in ERROR_NAMES if name not in errors] + ["final_state_1_pred"] * (not states)
    if missing:
        raise InputError(f"{lines[-1][0]}: the file ends without {' or '.join(missing)}")
    predicted, reference = np.array(states).T.copy()
    if abs(reference[-1] - 1) > 1e-6 and abs(predicted[-1] - 1) > 1e-6:
        raise InputError(f"{lines[-1][0]}: the file stops before the right end, whose values are 1")
    return Benchmark(errors[ERROR_NAMES[0]], errors[ERROR_NAMES[1]], predicted, reference)


def write_exchange_files(
    folder: PathLike,
    predicted: ArrayLike,
    reference: ArrayLike,
    relative_error_percent: float,
    max_abs_error: float,
) -> None:
    """Write `python_final_state.csv` and `python_benchmark.json`, as athena's PyTorch twin does."""
    state = np.asarray(predicted, np.float64).ravel()
    summary = {
        "python_rel_error_pct": float(relative_error_percent),
        "python_max_abs_error": float(max_abs_error),
        "python_final_checksum": float(state.sum()),
        "reference_final_checksum": float(np.asarray(reference, np.float64).sum()),
    }
    write_json(Path(folder, "python_benchmark.json"), summary)  # First, because it refuses a NaN.
    write_text(Path(folder, "python_final_state.csv"), "".join(f"{value:.9f}\n" for value in state))


def _lines(path: PathLike) -> list[tuple[str, str]]:
    """Each line that is not blank, after the words that locate it in a message."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    numbered = enumerate(text.replace("\N{MINUS SIGN}", "-").split("\n"), 1)
    return [(f"{path}, line {number}", line.strip()) for number, line in numbered if line.strip()]


def _cells(line: str) -> list[str]:
    """Split a row at the mark that gives the most numbers and coefficients' names."""
    line = line.strip()[: csv.field_size_limit()]
    splits = (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in ",;|\t ")
    rows = ([cell.strip() for cell in split] for split in splits)
    return max(rows, key=lambda row: sum(bool(_NUMBER.fullmatch(cell.lstrip("cC_ "))) for cell in row))


def _in_order(cells: list[str], header: list[str], where: str) -> list[str]:
    """A row's sample, c1, c2 and c3."""
    if len(header) != len(cells):  # Then empty cells are a spreadsheet's margins, and not columns.
        header, cells = ("\n".join(row).strip().split("\n") for row in (header, cells))
    header = ["sample", *header] if len(header) == 3 else header
    if len(header) != len(cells):
        raise InputError(f"{where}: expected {len(header)} values ({', '.join(header)}), got {len(cells)}")
    others = [(name, cell) for name, cell in zip(header, cells, strict=True) if name not in COEFFICIENTS]
    _, sample = max(others, key=lambda c: (c[0] == "sample", bool(c[1]), bool(c[0])), default=("", ""))
    return [sample, *(cells[header.index(name)] for name in COEFFICIENTS)]


def _number(text: str, where: str) -> float:
    text = text.strip()
    value = float(text.lower().replace("d", "e").replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    if not abs(value) < 3e38:  # The range of float32.
        fault = f"{text[:40]!r} is not a finite number" if text else "a value is missing"
        raise InputError(f"{where}: {fault}")
    return value
