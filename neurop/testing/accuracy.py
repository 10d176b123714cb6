"""The accuracy gate: each seed's errors against the same seed's in the baseline."""

import dataclasses
import enum
import json
import math
import operator
import statistics
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import Any

from neurop.report.verdict import Comparison
from neurop.testing import environment, store
from neurop.testing.gate import Gate, checked_number, invalid
from neurop.testing.store import GateError

TOLERANCE = 0.05  # Above the noise of a rerun, and well below 10%: see docs/gates.md.
LAYOUT = {"settings": dict, "seeds": [int], "metrics": {str: [float]}}

Errors = dict[str, list[float]]


class AccuracyGate(Gate):
    def __call__(
        self,
        train_and_score: Callable[[int], Mapping[str, Any]],
        seeds: Iterable[int] = range(5),
        *,
        settings: Any = None,
        ceilings: Mapping[str, float] | None = None,
        tolerance: float | Mapping[str, float] = TOLERANCE,
    ) -> Errors:
        """Judge `train_and_score(seed) -> {name: error}`, and return each error for each seed.

        A metric fails if the geometric mean of its ratios to the baseline exceeds 1 + `tolerance`, or if
        any seed exceeds its entry in `ceilings`. `settings` (a dict or dataclass) must equal the baseline's.
        """
        __tracebackhide__ = True
        with self.judging():
            seeds, settings = _checked_seeds(seeds), _as_json(settings)
            if self.verdict.device == "gpu" and (self.updating or store.gpu_variant(self.path).exists()):
                self.path = store.gpu_variant(self.path)
            # Read first: nobody should wait for training to hear that there is nothing to compare with.
            old = {} if self.updating else self._stored_errors(seeds, settings)
            new = _score(train_and_score, seeds)
            self.verdict.measured = {name: statistics.median(errors) for name, errors in new.items()}
            if not isinstance(tolerance, Mapping):
                tolerance = dict.fromkeys(new, tolerance)
            tolerances = dict.fromkeys(new, TOLERANCE) | _by_metric("tolerance", tolerance, new)
            for name in filter(old.__contains__, new):
                ratio = _mean_ratio(old[name], new[name])
                comparison = Comparison(name, ratio, 1 + tolerances[name], None, seeds, old[name], new[name])
                self.verdict.comparisons.append(comparison)
            _check_ceilings(_by_metric("ceilings", ceilings or {}, new), new, seeds)
            if self.updating:
                self.write(settings=settings, seeds=seeds, metrics=new)
            elif old.keys() != new.keys():
                raise GateError("mismatch", f"the metrics changed: {sorted(old)} -> {sorted(new)}")
            else:
                self._judge()
        return new

    def _stored_errors(self, seeds: list[int], settings: dict[str, Any]) -> Errors:
        baseline = self.read(LAYOUT)
        stored_seeds, metrics = baseline["seeds"], baseline["metrics"]
        if not metrics or any(len(errors) != len(stored_seeds) for errors in metrics.values()):
            raise store.corrupt(self.path, "it does not hold each metric for each seed")
        if changes := environment.differences(baseline["settings"], settings):
            raise GateError("mismatch", f"the settings changed: {'; '.join(changes)}")
        if sorted(stored_seeds) != sorted(seeds):
            raise GateError("mismatch", f"the seeds changed: {stored_seeds} -> {seeds}")
        if self.verdict.device == "gpu":
            used = baseline["environment"].get("device")
            self.verdict.details.append(f"ran on the gpu, judged against the {used} baseline")
        return {
            name: [errors[stored_seeds.index(seed)] for seed in seeds] for name, errors in metrics.items()
        }

    def _judge(self) -> None:
        comparisons = self.verdict.comparisons
        worse = [each for each in comparisons if each.ratio > each.limit]
        better = [each for each in comparisons if each.ratio < 1 / each.limit]
        summary = "; ".join(
            f"{each.name} {each.ratio:.3f}x the baseline (limit {each.limit:.3g}x)"
            for each in worse or better or [max(comparisons, key=lambda each: each.ratio / each.limit)]
        )
        for each in worse:
            self.verdict.details += [
                f"{each.name}, seed {seed}: {old:.6g} -> {new:.6g}"
                for seed, old, new in zip(each.seeds, each.old, each.new, strict=True)
            ]
        self.verdict.details += filter(None, map(_chaos, comparisons))
        if worse:
            raise GateError("regressed", summary)
        self.decide("improved" if better else "passed", summary)


def _log_ratios(old: list[float], new: list[float]) -> list[float]:
    return [math.log(b) - math.log(a) for a, b in zip(old, new, strict=True) if a and b]


def _mean_ratio(old: list[float], new: list[float]) -> float:
    """The geometric mean of new / old. A seed that falls to zero must not hide the others, so is left out."""
    if any(b and not a for a, b in zip(old, new, strict=True)):
        return math.inf
    if logs := _log_ratios(old, new):
        return math.exp(min(statistics.fmean(logs), 700))  # exp overflows at 710.
    return 0.0 if any(old) else 1.0


def _chaos(comparison: Comparison) -> str | None:
    """A warning if the seeds disagree so much that chance could carry their mean across the limit."""
    logs, margin = _log_ratios(comparison.old, comparison.new), math.log(comparison.limit)
    if len(logs) < 2 or not margin:
        return None
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    if 2 * error <= max(margin, abs(statistics.fmean(logs) - margin)):
        return None
    return (
        f"{comparison.name} is chaotic: the seeds' ratios run from {math.exp(min(logs)):.3f} to "
        f"{math.exp(max(logs)):.3f} (standard error {error:.1%}); use about "
        f"{math.ceil(len(logs) * (2 * error / margin) ** 2)} seeds to resolve {comparison.limit - 1:.0%}"
    )


def _score(train_and_score: Callable[[int], Mapping[str, Any]], seeds: list[int]) -> Errors:
    errors: Errors = {}
    for seed in seeds:
        scores = train_and_score(seed)
        if not isinstance(scores, Mapping) or not scores or not all(isinstance(key, str) for key in scores):
            raise invalid(f'seed {seed} gave {scores!r:.60}; return at least one error, as {{"name": error}}')
        if errors and errors.keys() != scores.keys():
            raise invalid(f"seed {seed} gave the metrics {sorted(scores)}, other seeds {sorted(errors)}")
        for name, value in scores.items():
            errors.setdefault(name, []).append(checked_number(f"{name} on seed {seed}", value))
    return errors


def _check_ceilings(ceilings: dict[str, float], errors: Errors, seeds: list[int]) -> None:
    breaches = [
        f"{name} is {error:.6g} on seed {seed}, above its ceiling of {ceiling:.6g}"
        for name, ceiling in ceilings.items()
        for error, seed in [max(zip(errors[name], seeds, strict=True))]
        if error > ceiling
    ]
    if breaches:
        raise GateError("over ceiling", "; ".join(breaches), acceptable=False)


def _by_metric(argument: str, limits: Any, errors: Errors) -> dict[str, float]:
    if not isinstance(limits, Mapping) or not limits.keys() <= errors.keys():
        raise invalid(f"{argument} must map some of the metrics {sorted(errors)} to numbers, got {limits!r}")
    return {name: checked_number(f"{argument} of {name}", limit) for name, limit in limits.items()}


def _checked_seeds(seeds: Iterable[int]) -> list[int]:
    try:
        listed = [operator.index(seed) for seed in seeds]
    except TypeError:
        raise invalid(f"seeds must be integers, such as range(5), got {seeds!r}") from None
    if not listed or len(set(listed)) < len(listed):
        raise invalid(f"seeds must hold at least one seed and none twice, got {listed}")
    return listed


def _as_json(settings: Any) -> dict[str, Any]:
    """The settings as they will read back from a baseline, so that the two compare equal."""

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, enum.Enum | PurePath | range):
            return str(value)
        if hasattr(value, "__name__"):  # A function, a class or a scalar type.
            return value.__name__
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"{value!r:.60} has no stable form in JSON")

    try:
        stored = json.loads(
            json.dumps({} if settings is None else settings, default=plain), parse_constant=str
        )
    except (TypeError, ValueError) as error:
        raise invalid(f"settings cannot be stored: {error}") from None
    if not isinstance(stored, dict):
        raise invalid(f"settings must be a dict or a dataclass, got {settings!r:.60}")
    return stored
