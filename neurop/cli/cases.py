"""The commands that run the named cases."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from neurop.cli import common
from neurop.cli.common import Figures, Out, Overwrite, Resume, Seed, Settings


def list_cases(case: Annotated[str | None, Argument(help="Show this case's settings.")] = None) -> None:
    """List the cases and studies, or one case's settings."""
    from neurop.cases import CASES, STUDIES, recipe

    if case is not None:
        for name, value in sorted(recipe(case).settings().items()):
            print(f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}")
        return
    print("cases (neurop run CASE):")
    for name, (_, summary) in CASES.items():
        print(f"  {name:<22}{summary}")
    print("studies (neurop study NAME):")
    for name, each in STUDIES.items():
        varied = "; ".join(
            f"{setting} {', '.join(map(str, values))}" for setting, values in each.vary.items()
        )
        print(f"  {name:<22}{each.case} with {varied}")


def run(
    case: str,
    out: Out,
    seed: Seed = None,
    settings: Settings = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    figures: Figures = True,
) -> None:
    """Make a case's data, train, and write the metrics, the model and figures."""
    from neurop.cases import run_case

    common.cache_compilations()
    changes = common.assignments(settings)
    outcome = run_case(
        case, out, seed=seed, settings=changes, resume=resume, overwrite=overwrite, figures=figures
    )
    common.show_metrics(outcome.metrics, out)


def study(
    name: Annotated[str, Argument(help="A study, or a case to sweep with --vary.")],
    out: Out,
    vary: Annotated[
        list[str] | None, Option(help="Values to try; 8x12 stands for 8,12.", metavar="NAME=A,B")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(help="A key of metrics.json to report.", metavar="KEY")
    ] = None,
    case: Annotated[str | None, Option(help="Run the study on another case.")] = None,
    seeds: Annotated[int, Option(help="How many seeds.", metavar="N")] = 3,
    seed: Annotated[int, Option(help="The first seed.", metavar="N")] = 0,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a case for several values of its settings and several seeds."""
    import numpy as np
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from neurop.cases.studies import find_study, metric_names, run_study

    common.cache_compilations()
    chosen = find_study(name)
    fixed = common.assignments(settings)
    varied = {key: text.split(",") for key, text in common.assignments(vary, "--vary").items()}
    if both := fixed.keys() & {*varied, *chosen.vary}:
        print(
            f"the study varies {', '.join(sorted(both))}, so --set has no effect there; use --vary",
            file=sys.stderr,
        )
    chosen = replace(
        chosen,
        case=case or chosen.case,
        vary=dict(chosen.vary) | varied,
        metrics=tuple(metric or chosen.metrics),
        settings=dict(chosen.settings) | fixed,
    )
    rows = run_study(
        chosen,
        range(seed, seed + seeds),
        out,
        overwrite=overwrite,
        progress=lambda text: print(text, file=sys.stderr),
    )

    def cell(key: str, values: list[float]) -> str:
        if diverged := np.isnan(values).sum():
            return f"{diverged} diverged"
        low, median, high = (common.number(key, value) for value in np.percentile(values, [0, 50, 100]))
        return median if low == high else f"{median} ({low} to {high})"

    names = metric_names(rows)
    columns = (Column(title, overflow="fold") for title in ("variant", *names))
    table = Table(*columns, caption=f"{chosen.case}: median (range) over {seeds} seeds")
    for row in rows:
        table.add_row(
            Text(row.label()), *(cell(key, row.values[key]) if key in row.values else "" for key in names)
        )
    Console().print(table)
    print(f"results are in {out}")


def parity(
    file: Annotated[
        Path, Argument(help="The fortran_benchmark.txt that athena wrote.", metavar="FORTRAN_FILE")
    ],
    seed: Seed = None,
    settings: Settings = None,
) -> None:
    """Train heat-reference and compare it with a Fortran run."""
    from neurop.cases.parity import check_parity

    common.cache_compilations()
    result = check_parity(file, seed, common.assignments(settings))
    print(result)
    raise Exit(0 if result.holds else 1)
