"""What the timing tests give the library."""

import numpy as np

from neurop import pde


def field(*shape):
    return pde.standard_normal(0, shape).astype(np.float32)


def darcy_coefficient(law, samples, points):
    shape = (points, points)
    if law == "smooth":
        return pde.smooth_coefficient(pde.smooth_expansions(0, samples), shape)
    high = 12.0 if law == "two_valued" else 3e4
    return pde.two_valued_coefficient(pde.two_valued_expansions(0, samples), shape, high=high)
