"""The named cases."""

from neurop.cases import darcy, darcy_paper, heat, heat_long, pendulum
from neurop.cases.recipe import Recipe
from neurop.errors import InputError

CASES: dict[str, tuple[Recipe, str]] = {
    "darcy": (darcy.RECOMMENDED, "Darcy flow on 16 x 16: the recommended FNO recipe"),
    "darcy-reference": (darcy.REFERENCE, "the same data with the published reference recipe"),
    "darcy-paper": (darcy_paper.RECOMMENDED, "Li et al.'s two-valued Darcy law on 85 x 85 (slow)"),
    "darcy-paper-original": (darcy_paper.ORIGINAL, "the same data with the paper's own recipe (slow)"),
    "heat": (heat.RECOMMENDED, "six steps of the heat equation: the recommended LNO recipe"),
    "heat-reference": (heat.REFERENCE, "the same data, trained exactly as by athena's Fortran program"),
    "heat-long": (heat_long.RECIPE, "100 steps of the heat equation: an LNO beside an FNO"),
    "pendulum": (pendulum.RECIPE, "a forced pendulum: a pole-residue LNO beside an FNO"),
}


def recipe(case: str) -> Recipe:
    if case not in CASES:
        raise InputError(f"unknown case {case!r}; the cases are {', '.join(CASES)}")
    return CASES[case][0]
