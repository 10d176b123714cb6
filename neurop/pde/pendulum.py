"""The forced, damped pendulum x'' + 0.5 x' + sin x = f(t), started from rest.

A forcing is a Fourier series of period 20: f(t) = sum_k a_k cos(w_k t) + b_k sin(w_k t), w_k = 2 pi k / 20.
Its expansion holds the a_k in row 0 and the b_k in row 1, for k = 1, 2, ...
"""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from neurop.errors import InputError, NumericalError
from neurop.pde.fields import check_integer, standard_normal

DAMPING = 0.5
PERIOD = 20.0
HARMONICS = 10
# Swings of about 1 rad. It is the same for every forcing, since a Gaussian tail would go over the top.
FORCING_RMS = 0.38
MAX_TIME = 1e4


def forcing_expansions(seed: int, count: int) -> Float[np.ndarray, "count 2 harmonics"]:
    """Random smooth forcings, whose spectrum falls off above the pendulum's own frequency."""
    check_integer("count", count, 0)
    expansions = standard_normal(seed, (count, 2, HARMONICS)) * np.exp(-(_frequencies(HARMONICS) ** 2) / 6)
    return expansions * FORCING_RMS / np.sqrt(np.sum(expansions**2, axis=(1, 2), keepdims=True) / 2)


def pendulum_forcing(expansions: ArrayLike, times: ArrayLike) -> Float[np.ndarray, "count times"]:
    """f at the given times."""
    return _evaluate(*_checked(expansions, times))


def solve_pendulum(expansions: ArrayLike, times: ArrayLike) -> Float[np.ndarray, "count times"]:
    """The angle x at the given increasing times, from rest at t = 0."""
    from scipy.integrate import solve_ivp  # Slow to import, and needed only here.

    series, instants = _checked(expansions, times)
    if np.any(np.diff(instants) <= 0) or np.any(instants < 0) or np.any(instants > MAX_TIME):
        raise InputError(f"times must increase and lie between 0 and {MAX_TIME:g}")
    count = len(series)
    if count == 0 or not instants.any():
        return np.zeros((count, len(instants)))

    def rate(time: float, state: np.ndarray) -> np.ndarray:
        angle, velocity = state[:count], state[count:]
        force = _evaluate(series, np.array([time]))[:, 0]
        return np.concatenate([velocity, force - DAMPING * velocity - np.sin(angle)])

    result = solve_ivp(
        rate, (0, instants[-1]), np.zeros(2 * count), "DOP853", t_eval=instants, rtol=1e-11, atol=1e-12
    )
    if not result.success:
        raise NumericalError(f"the pendulum's integration failed: {result.message}")
    return result.y[:count].copy()


def _frequencies(harmonics: int) -> np.ndarray:
    return 2 * np.pi / PERIOD * np.arange(1, harmonics + 1)


def _evaluate(expansions: np.ndarray, times: np.ndarray) -> np.ndarray:
    phase = np.outer(_frequencies(expansions.shape[-1]), times)
    return np.tensordot(expansions, np.stack([np.cos(phase), np.sin(phase)]), 2)


def _checked(expansions: ArrayLike, times: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    expansions, times = np.asarray(expansions, np.float64), np.asarray(times, np.float64)
    if expansions.ndim != 3 or expansions.shape[1] != 2 or times.ndim != 1:
        raise InputError(
            "need expansions shaped (count, 2, harmonics) and one axis of times, "
            f"got {expansions.shape} and {times.shape}"
        )
    if not (np.isfinite(expansions).all() and np.isfinite(times).all()):
        raise InputError("expansions and times must be finite")
    return expansions, times
