"""Whole jobs: the named cases, studies and benches of them, and training on a user's own data."""

from neurop.cases.bench import run_bench
from neurop.cases.case import Case, Result
from neurop.cases.catalogue import CASES, recipe
from neurop.cases.runs import run_case, train
from neurop.cases.studies import STUDIES, Study, run_study
from neurop.cases.trained import Trained

__all__ = [
    "CASES",
    "STUDIES",
    "Case",
    "Result",
    "Study",
    "Trained",
    "recipe",
    "run_bench",
    "run_case",
    "run_study",
    "train",
]
