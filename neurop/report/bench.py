"""A bench's table, for a terminal, as CSV and as one self-contained page."""

import base64
import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurop.files import write_csv, write_text
from neurop.report.page import render
from neurop.units import shown

FILES = "bench.csv", "bench.png", "bench.html"
CAPTION = (
    "Test error: the median and range over the seeds. Training leaves out compilation. "
    "Inference is for one sample, and one step. The trivial predictor is the mean training target "
    "or, for a rollout, that nothing changes."
)


@dataclass(frozen=True)
class Entry:
    """One model on one case: a row of bench.csv. Figures are medians over the seeds, and NaN if unknown."""

    case: str
    model: str
    metric: str
    error: float
    error_low: float
    error_high: float
    seeds: int
    diverged: int
    parameters: int
    train_seconds: float
    inference_seconds: float
    trivial_error: float
    published_error: float
    published_by: str
    notes: str

    def cells(self) -> dict[str, str]:
        def cell(value: float, unit: str = "") -> str:
            return "" if math.isnan(value) else "diverged" if math.isinf(value) else shown(value) + unit

        spread = f" ({cell(self.error_low)} to {cell(self.error_high)})"
        return {
            "case": self.case,
            "model": self.model,
            "error": cell(self.error) + spread * (self.error_low < self.error_high),
            "parameters": cell(self.parameters or math.nan),
            "training": cell(self.train_seconds, " s"),
            "inference": cell(1e3 * self.inference_seconds, " ms"),
            "trivial": cell(self.trivial_error),
            "published": cell(self.published_error),
        }


def footnotes(entries: Sequence[Entry]) -> list[str]:
    notes = [f"Published for {entry.case}: {entry.published_by}." for entry in entries if entry.published_by]
    notes += [f"{entry.model} on {entry.case}: {entry.notes}." for entry in entries if entry.notes]
    return [CAPTION, *dict.fromkeys(notes)]


def write_bench(folder: Path, entries: Sequence[Entry], settings: Mapping[str, Any]) -> None:
    from neurop.report.figures import error_against_cost

    rows = [dataclasses.asdict(entry) for entry in entries]
    # Only NaN differs from itself.
    write_csv(folder / "bench.csv", rows[0], ([v if v == v else "" for v in row.values()] for row in rows))
    error_against_cost(folder / "bench.png", rows)
    plot = base64.b64encode((folder / "bench.png").read_bytes()).decode()
    page = render("bench.html", entries=entries, notes=footnotes(entries), settings=settings, plot=plot)
    write_text(folder / "bench.html", page)
