"""A bench: models x cases x seeds, compared in one table."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import neurop
from neurop.cases.architectures import Model, digest, name_of
from neurop.cases.case import Case
from neurop.cases.catalogue import recipe
from neurop.cases.folders import output_folder
from neurop.cases.runs import finite_or_null
from neurop.cases.sweeps import Job, check_runs, run_jobs
from neurop.errors import InputError, NumericalError
from neurop.files import PathLike, file_digest, write_json
from neurop.report.bench import FILES, Entry, write_bench
from neurop.settings import check_names
from neurop.units import Relative

RUNS_FILE = "runs.json"


def run_bench(
    cases: Sequence[str],
    models: Sequence[Model],
    out: PathLike,
    *,
    seeds: Sequence[int] = range(3),
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    processes: int | None = 1,
    progress: Callable[[str], None] = lambda text: None,
) -> list[Entry]:
    """Run each model on each case; with no models, the cases' own. A setting goes to all that have it."""
    settings, chosen = settings or {}, {}
    if len({name_of(model) for model in models}) < len(models):
        raise InputError(f"the models need different names, got {', '.join(map(name_of, models))}")
    for name in cases:
        for model in models or list(recipe(name).models):
            chosen[name, name_of(model)] = recipe(name).with_model(model)
    check_runs(len(chosen), seeds)
    check_names(settings, {setting: None for case in chosen.values() for setting in case.settings()})
    keys = {}
    for pair, case in chosen.items():
        chosen[pair] = case = case.updated({k: v for k, v in settings.items() if k in case.settings()})
        [network] = case.networks(0).values()  # A bad one is an error before any training.
        # A stored run is used again only if nothing that it depends on has changed.
        files = [file_digest(path) for path in case.problem.sources]
        depends = neurop.__version__, pair, case.settings(), digest(network, case.problem.spec), files
        keys[pair] = {seed: hashlib.sha256(repr((depends, seed)).encode()).hexdigest()[:16] for seed in seeds}

    sources = [source for case in chosen.values() for source in case.problem.sources]
    with output_folder(
        out, "bench", FILES, [RUNS_FILE], resume=resume, overwrite=overwrite, inputs=sources
    ) as output:
        runs = _stored_runs(output.progress / RUNS_FILE)
        write_json(output.progress / RUNS_FILE, runs)
        missing = [
            (pair, seed, key) for pair in chosen for seed, key in keys[pair].items() if key not in runs
        ]
        states = [output.results / f"{key}.npz" for _, _, key in missing]
        jobs = [
            Job(chosen[pair], seed, state, compared=True)
            for (pair, seed, _), state in zip(missing, states, strict=True)
        ]
        for count, (index, done) in enumerate(run_jobs(jobs, processes), start=1):
            (name, model), seed, key = missing[index]
            progress("\n  ".join([f"{count} of {len(jobs)}: {name}, {model}, seed {seed}", *done.notes]))
            runs[key] = {"case": name, "model": model, "seed": seed, "settings": jobs[index].case.settings()}
            runs[key] |= {"metrics": finite_or_null(done.metrics), "notes": done.notes}
            write_json(output.progress / RUNS_FILE, runs)
            states[index].unlink(missing_ok=True)
        entries = [_entry(*pair, chosen[pair], [runs[key] for key in keys[pair].values()]) for pair in chosen]
        if all(entry.diverged == entry.seeds for entry in entries):
            raise NumericalError("every run of the bench diverged; lower the learning rate")
        write_bench(output.results, entries, settings)
    return entries


def _stored_runs(path: Path) -> dict[str, Any]:
    try:
        runs = json.loads(path.read_bytes()) if path.exists() else {}
        return {key: run for key, run in runs.items() if run["metrics"] is not None}
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a bench's list of runs; use --overwrite or another folder"
        ) from error


def _entry(name: str, model: str, case: Case, runs: Sequence[Mapping[str, Any]]) -> Entry:
    def median(metric: str) -> float:
        values = [value for run in runs if (value := run["metrics"].get(metric)) is not None]
        return float(np.median(values)) if values else math.nan

    # A run that diverged counts as the worst, or a model would gain from failing on its hard seeds.
    problem, found = case.problem, [run["metrics"].get(case.problem.headline) for run in runs]
    errors = [math.inf if error is None else error for error in found]
    published, source = (problem == recipe(name).problem and problem.published) or (math.nan, "")
    return Entry(
        case=name,
        model=model,
        metric=problem.headline,
        error=Relative(np.median(errors)),
        error_low=Relative(min(errors)),
        error_high=Relative(max(errors)),
        seeds=len(runs),
        diverged=found.count(None),
        parameters=int(np.nan_to_num(median("parameters"))),
        train_seconds=median("train_seconds"),
        inference_seconds=median("inference_seconds"),
        trivial_error=Relative(median("trivial_error")),
        published_error=Relative(published),
        published_by=source,
        notes="; ".join(dict.fromkeys(note for run in runs for note in run["notes"])),
    )
