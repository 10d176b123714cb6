"""What a gate decided, and what a whole run came to: plain data, for the terminal and the report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

FORMAT = 1  # Of report.json.
THIS_RUN = "this run"

# Every status, worst first, with its tone. A test fails exactly when its verdict's tone is "bad".
TONES = {
    "regressed": "bad",
    "over ceiling": "bad",
    "invalid": "bad",
    "crashed": "bad",
    "missing baseline": "bad",
    "corrupt baseline": "bad",
    "newer format": "bad",
    "mismatch": "bad",
    "suspicious": "bad",
    "no reference": "bad",
    "undecided": "bad",
    "improved": "notice",
    "updated": "notice",
    "not judged": "neutral",
    "passed": "good",
    "unchanged": "good",
}


@dataclass
class Comparison:
    """One quantity over its baseline, such that a higher `ratio` is worse."""

    name: str
    ratio: float
    limit: float
    interval: tuple[float, float] | None = None
    seeds: list[int] = field(default_factory=list)
    old: list[float] = field(default_factory=list)
    new: list[float] = field(default_factory=list)
    sign: int = 1  # -1 for a score, whose `ratio` is old over new.

    def conclusion(self) -> str:
        """The rule for doubt: passing rules out a loss of twice the tolerance; regressing shows a loss."""
        low, high = self.interval or (self.ratio, self.ratio)
        if self.ratio > self.limit:
            return "regressed" if low > 1 else "undecided"
        if high > 2 * self.limit - 1:
            return "undecided"
        return "improved" if self.ratio < 1 / self.limit and high < 1 else "passed"


@dataclass
class Verdict:
    test: str
    gate: str
    status: str = "crashed"  # Until the gate gets as far as a decision.
    summary: str = "the test ended before the gate reached a verdict"
    details: list[str] = field(default_factory=list)
    device: str = ""
    baseline: str = ""
    comparisons: list[Comparison] = field(default_factory=list)
    measured: dict[str, float] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    layers: dict[str, tuple[float, float]] = field(default_factory=dict)  # Old and new seconds.
    drift: float | None = None  # The time of the baseline that it was judged against, over the first one's.
    trends: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Verdict":
        return cls(**{**fields, "comparisons": [Comparison(**each) for each in fields["comparisons"]]})

    @property
    def tone(self) -> str:
        return TONES[self.status]

    def time_ratio(self) -> float | None:
        """To the baseline, if the two were compared."""
        if self.comparisons:
            return self.comparisons[0].ratio
        return 1.0 if self.status in ("unchanged", "updated") else None

    def chained(self) -> float | None:
        """The time over that of the test's first baseline."""
        ratio = self.time_ratio()
        return ratio and ratio * (self.drift or 1)

    def message(self) -> str:
        return "\n".join([f"{self.status}: {self.summary}", *self.details])


@dataclass
class Run:
    exit_status: int = 0
    outcomes: dict[str, int] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    other_failures: dict[str, str] = field(default_factory=dict)
    unused_baselines: list[str] = field(default_factory=list)
    commit: str = "unknown"
    date: str = ""
    ancestors: int = 0  # Orders commits that were made in the same second.
    format: int = FORMAT

    def worst_first(self) -> list[Verdict]:
        return sorted(self.verdicts, key=lambda verdict: (list(TONES).index(verdict.status), verdict.test))

    def counts(self) -> dict[str, int]:
        return Counter(verdict.status for verdict in self.worst_first())

    def headline(self) -> str:
        """Plain "Passed" means that every gate compared its test with a baseline, and found no loss."""
        counts = self.counts()
        unjudged = f"{counts['not judged']} of {len(self.verdicts)} gates not judged"
        if self.exit_status:
            failed = self.outcomes.get("failed")
            outcome = "Failed" if failed else f"Incomplete (pytest's exit status {self.exit_status})"
            return f"{outcome}, with {unjudged}" if counts["not judged"] else outcome
        expected = sum(verdict.tone == "bad" for verdict in self.verdicts)  # By tests marked xfail.
        reservations = {
            "nothing was compared with a baseline": counts["not judged"] == len(self.verdicts),
            unjudged: counts["not judged"],
            f"{expected} gate(s) failed as expected": expected,
            f"{counts['updated']} baseline(s) updated": counts["updated"],
        }
        listed = ", ".join(text for text, applies in reservations.items() if applies)
        return f"Passed, but {listed}" if listed else "Passed"
