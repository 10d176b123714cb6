"""The commands that look across runs and commits."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from neurop.errors import InputError


def report(
    reports: Annotated[
        list[Path], Argument(help="Folders with reports in or below them.", metavar="REPORT_DIR...")
    ],
    out: Annotated[Path, Option(help="The folder for the joined report.", metavar="DIR")],
) -> None:
    """Join shards into one verdict, and commits into a history. The newest commit sets the exit status."""
    from neurop.report.joining import read_runs
    from neurop.report.page import foreign_files, write_report

    if foreign := foreign_files(out):
        raise InputError(
            f"{foreign[0]} is not from a report, and would be replaced; give --out another folder"
        )
    gc.disable()  # It would walk every verdict again and again, and find no cycle.
    try:
        runs = read_runs(reports, out)
        write_report(runs[-1], out, runs)
    finally:
        gc.enable()
    print(f"{runs[-1].commit}: {runs[-1].headline()}")
    print(f"the report on {len(runs)} commit(s) is in {out / 'index.html'}")
    raise Exit(1 if runs[-1].exit_status else 0)


def bisect(
    context: Context,
    test: Annotated[str, Argument(help="A gated test, as pytest names it.", metavar="TEST")],
    good: Annotated[str, Option(help="A commit at which it passes.", metavar="REV")],
    bad: Annotated[str, Option(help="A later one at which it fails against that.", metavar="REV")] = "HEAD",
) -> None:
    """Find the first commit at which a gate fails against a good one. Other arguments go to pytest."""
    from neurop.testing import bisection

    first, *others = bisection.bisect(test, good, bad, context.args, lambda line: print(line, flush=True))
    if others:
        print("some commits did not run, so the first bad commit is one of:", first, *others, sep="\n")
        raise Exit(1)
    print(f"first bad commit: {first}")
