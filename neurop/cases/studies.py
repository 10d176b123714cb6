"""Sweeps: a case run for every variant of its settings and for several seeds."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurop.cases.catalogue import CASES, recipe
from neurop.cases.runs import check_seed, claim
from neurop.errors import InputError
from neurop.files import PathLike, write_csv

MAX_RUNS = 10_000
# What a sweep of a case reports unless told otherwise: those of these that the case has.
USUAL_METRICS = (
    "parameters",
    "validation_mean",
    "validation_final_relative",
    "test_mean",
    "final_relative",
    "persistence_final_relative",
)


@dataclass(frozen=True)
class Study:
    """Every combination of the values in `vary` is run. With `then`, so is the variant whose first metric
    is lowest, once more with those settings, and only that run reports its test error."""

    case: str
    vary: Mapping[str, Sequence[Any]]
    metrics: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    then: Mapping[str, Any] | None = None


SIZE_METRICS = ("parameters", "validation_mean", "test_mean")
STUDIES = {
    "epochs": Study(
        "darcy-reference", {"epochs": (50, 100, 200)}, ("validation_mean",), then={"fresh_test": True}
    ),
    "modes": Study("darcy-reference", {"modes": (3, 5, 7)}, SIZE_METRICS),
    "width": Study("darcy-reference", {"width": (8, 12, 16)}, SIZE_METRICS),
    "boundary": Study(
        "darcy-reference",
        {"zero_boundary": (True, False), "padding": (None, 0.5)},
        ("test_boundary", "test_interior"),
    ),
    "resolution": Study(
        "darcy-reference",
        {"transfer_points": (16, 24, 32, 48)},
        ("transfer_mean", "transfer_discretisation", "transfer_gap"),
        {"refinement": 8},
    ),
    "distribution": Study(
        "darcy-reference",
        {"transfer_decay": (2, 1), "transfer_top_mode": (5, 7)},
        ("transfer_mean",),
        {"transfer_points": 16},
    ),
}


@dataclass(frozen=True)
class Row:
    variant: dict[str, Any]
    values: dict[str, list[float]]
    """Each metric's value for each seed."""

    def label(self, separator: str = " ") -> str:
        return separator.join(f"{name}={value}" for name, value in self.variant.items())


def find_study(name: str) -> Study:
    """One of the named studies, or a sweep of a case that has nothing to vary yet."""
    if name not in STUDIES and name not in CASES:
        raise InputError(f"unknown study {name!r}; use one of {', '.join(STUDIES)}, or a case with --vary")
    return STUDIES.get(name) or Study(name, {})


def run_study(
    study: Study,
    seeds: Sequence[int],
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> list[Row]:
    """With `out`, write every run's metrics to study.csv and their spread to study.png."""
    runs = len(seeds) * np.prod([len(values) for values in study.vary.values()], dtype=float)
    if not study.vary or not 0 < runs <= MAX_RUNS:
        raise InputError(
            f"a study needs a setting to vary (--vary NAME=A,B), a seed, and at most {MAX_RUNS:,} runs"
        )
    base = recipe(study.case).updated(study.settings)
    variants = [
        dict(zip(study.vary, values, strict=True)) for values in itertools.product(*study.vary.values())
    ]
    for variant in variants:
        base.updated(variant)  # A bad value stops the study before any training.
    folder = None if out is None else claim(out, overwrite=overwrite, also=("study.csv",))

    def measure(variant: dict[str, Any], names: tuple[str, ...]) -> Row:
        row = Row(variant, {})
        for seed in seeds:
            progress(f"{row.label()}, seed {seed}")
            metrics = base.updated(variant).run(check_seed(seed)).metrics
            for name in names or [name for name in USUAL_METRICS if name in metrics]:
                if name not in metrics:
                    raise InputError(f"{study.case} has no metric {name!r}; it has {', '.join(metrics)}")
                row.values.setdefault(name, []).append(metrics[name])
        return row

    rows = [measure(variant, study.metrics) for variant in variants]
    drawn = {name: [row.values[name] for row in rows] for name in rows[0].values if name != "parameters"}
    if study.then is not None:
        best = min(rows, key=lambda row: np.median(row.values[study.metrics[0]]))
        rows.append(measure(best.variant | dict(study.then), (*study.metrics, "test_mean")))
    if folder is not None:
        from neurop.report.figures import spread

        settings, names = list(rows[-1].variant), list(rows[-1].values)
        table = (
            [
                *(str(row.variant.get(name, "")) for name in settings),
                seed,
                *(row.values[name][index] if name in row.values else "" for name in names),
            ]
            for row in rows
            for index, seed in enumerate(seeds)
        )
        write_csv(folder / "study.csv", [*settings, "seed", *names], table)
        if drawn:
            spread(
                folder / "study.png", study.case, [row.label("\n") for row in rows[: len(variants)]], drawn
            )
    return rows
