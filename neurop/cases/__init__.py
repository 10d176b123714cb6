"""Whole jobs: the named cases, studies of them, and training on a user's own data."""

from neurop.cases.catalogue import CASES, recipe
from neurop.cases.runs import run_case, train
from neurop.cases.studies import STUDIES, Study, run_study
from neurop.cases.trained import Trained

__all__ = ["CASES", "STUDIES", "Study", "Trained", "recipe", "run_case", "run_study", "train"]
