"""Reading many reports. Those of one commit are shards of one run."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from neurop import git
from neurop.errors import InputError
from neurop.report.verdict import FORMAT, TONES, Run, Verdict

MOST_REPORT_BYTES = 2**28
_RUN = TypeAdapter(Run)
# What earlier releases wrote in a report.
_FORMER_STATUSES = {
    "inconclusive": "not judged",
    "no comparable baseline": "not judged",
    "expired": "no reference",
}


def read_runs(folders: Sequence[Path], out: Path) -> list[Run]:
    """One run for each commit, oldest first, from the reports in or below the folders, but not from `out`."""
    shards: dict[bytes, Run] = {}
    for folder in folders:
        if folder.resolve() == out.resolve():
            raise InputError(f"{out} is one of the reports; give --out another folder")
        paths = [
            path for path in sorted(folder.rglob("report.json")) if path.parent.resolve() != out.resolve()
        ]
        if not paths:
            raise InputError(f"{folder} holds no report.json; write one with pytest --neurop-report")
        for path in paths:
            if path.stat().st_size > MOST_REPORT_BYTES:
                raise InputError(f"{path} is larger than the limit of {MOST_REPORT_BYTES >> 20} MiB")
            data = path.read_bytes()
            shards[hashlib.sha256(data).digest()] = _parse(data, path)
    by_commit: dict[tuple[str, bool], list[Run]] = {}
    for run in shards.values():
        # git shortens a hash to seven digits or more, depending on the clone.
        by_commit.setdefault((run.commit[:7], run.commit.endswith("-dirty")), []).append(run)
    runs = [_join(each) for each in by_commit.values()]
    for run in runs:
        if not run.date:
            run.date, run.ancestors = git.age(Path(), run.commit.removesuffix("-dirty"))
    if not all(run.date for run in runs):
        return runs  # In the order in which they were given.
    return sorted(runs, key=lambda run: (run.date, run.ancestors, run.commit.endswith("-dirty")))


def _parse(data: bytes, path: Path) -> Run:
    try:
        run = _RUN.validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path} is not a report: {'.'.join(map(str, first['loc']))} {first['msg']}"
        ) from None
    if run.format > FORMAT:
        raise InputError(f"{path} has format {run.format}, newer than {FORMAT}; upgrade neurop")
    if not (run.outcomes or run.exit_status):
        raise InputError(f"{path} is not a report: it names no test")
    for verdict in run.verdicts:
        verdict.status = _FORMER_STATUSES.get(verdict.status, verdict.status)
        if verdict.status not in TONES:
            raise InputError(f"{path} has the unknown verdict {verdict.status!r}; upgrade neurop")
    run.commit = next(
        (str(v.environment["commit"]) for v in run.verdicts if "commit" in v.environment), run.commit
    )
    return run


def _join(shards: list[Run]) -> Run:
    """A test that several shards judged keeps its worst verdict."""
    if len(shards) == 1:
        return shards[0]
    worst: dict[tuple[str, str], Verdict] = {}
    everything = Run(verdicts=[verdict for shard in shards for verdict in shard.verdicts])
    for verdict in sorted(everything.worst_first(), key=lambda verdict: verdict.status == "not judged"):
        worst.setdefault((verdict.test, verdict.gate), verdict)
    return dataclasses.replace(
        shards[0],
        exit_status=min(filter(None, (shard.exit_status for shard in shards)), default=0),
        outcomes=dict(sum((Counter(shard.outcomes) for shard in shards), Counter())),
        verdicts=list(worst.values()),
        other_failures={test: text for shard in shards for test, text in shard.other_failures.items()},
        unused_baselines=sorted({name for shard in shards for name in shard.unused_baselines}),
    )
