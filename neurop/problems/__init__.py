"""What is to be learned: a spec, data for each seed, and scores. NumPy in and out, for any framework."""

from typing import Any

from neurop.errors import InputError
from neurop.problems.darcy import Darcy
from neurop.problems.darcy_paper import DarcyPaper
from neurop.problems.heat import Heat, HeatReference
from neurop.problems.heat_long import HeatLong
from neurop.problems.pendulum import Pendulum
from neurop.problems.problem import Problem
from neurop.spec import Data, Spec

__all__ = ["PROBLEMS", "Data", "Problem", "Spec", "get"]

# Under the name of each case that poses it.
PROBLEMS: dict[str, Problem] = {
    "darcy": Darcy(),
    "darcy-reference": Darcy(),
    "darcy-paper": DarcyPaper(),
    "darcy-paper-original": DarcyPaper(),
    "heat": Heat(),
    "heat-reference": HeatReference(),
    "heat-long": HeatLong(),
    "pendulum": Pendulum(),
}


def get(name: str, **settings: Any) -> Problem:
    """The problem of a case, with any of its settings changed."""
    if name not in PROBLEMS:
        raise InputError(f"unknown problem {name!r}; the problems are {', '.join(PROBLEMS)}")
    return PROBLEMS[name].updated(settings)
