"""What the JAX solvers share in taking their arguments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neurop.compiling import native
from neurop.errors import InputError


def is_traced(*values: Any) -> bool:
    """Whether a transformation such as `jit` hides any of the values, so that no error can name one."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def real_array(name: str, value: Any) -> Any:
    """A tracer in JAX, and anything else in numpy, where float64 input keeps its digits."""
    try:
        # A tracer may wrap a Python number, whose type `enable_x64` would change; the copy fixes it first.
        array = jnp.array(value) if is_traced(value) else native(np.asarray(value))
    except jax.errors.TracerArrayConversionError:  # A list that holds tracers.
        array = jnp.array(value)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from error
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def name_samples(bad: np.ndarray | np.bool) -> str:
    """Name the first flagged sample of a batch, for an error: 'sample (1, 2) and 3 more'."""
    first, *others = np.argwhere(np.atleast_1d(bad)).tolist()
    name = f"sample {first[0] if len(first) == 1 else tuple(first)}"
    return f"{name} and {len(others)} more" if others else name
