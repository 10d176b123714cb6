"""A run's verdicts as one self-contained HTML page, as JSON, and as Markdown for a CI job summary."""

import dataclasses
import json
import math
import re
from collections import Counter
from pathlib import Path

import jinja2

from neurop.files import write_json, write_text
from neurop.report.trend import trends
from neurop.report.verdict import Run

FORMAT = 1
AXIS_REACH = 2.0  # Ratios are drawn from 1/2 to 2, on one scale, so that rows can be compared by eye.


def write_report(run: Run, folder: Path) -> None:
    """Write index.html, report.json and summary.md."""
    rows = [(verdict, trends(verdict)) for verdict in run.worst_first()]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"along_axis": _along_axis, "literal": _literal, "number": "{:.4g}".format}
    counts = Counter(verdict.status for verdict, _ in rows)
    for name in ("index.html", "summary.md"):
        text = templates.get_template(name).render(run=run, rows=rows, counts=counts, headline=_headline(run))
        write_text(folder / name, text)
    verdicts = [
        {**dataclasses.asdict(verdict), "trends": {name: dict(points) for name, points in series.items()}}
        for verdict, series in rows
    ]
    report = {"format": FORMAT, **dataclasses.asdict(run), "verdicts": verdicts}
    # A ratio to an error of zero is infinite, which strict JSON can only hold as a string.
    write_json(folder / "report.json", json.loads(json.dumps(report), parse_constant=str))


def _headline(run: Run) -> str:
    if run.exit_status:
        return (
            "Failed" if run.outcomes.get("failed") else f"Incomplete (pytest's exit status {run.exit_status})"
        )
    judged = any(verdict.tone != "neutral" and verdict.status != "updated" for verdict in run.verdicts)
    return "Passed" if judged else "Passed, but nothing was compared with a baseline"


def _along_axis(ratio: float) -> float:
    """Where a ratio lies on the logarithmic axis, in percent. Those beyond it are drawn at its ends."""
    return round(50 + 48 * math.log(min(max(ratio, 1 / AXIS_REACH), AXIS_REACH), AXIS_REACH), 2)


def _literal(text: str) -> str:
    """Text that stays text in a Markdown table's cell."""
    return re.sub(r"([\\`*_\[\]<>|&~#$!@:])", r"\\\1", " ".join(text.split()))
