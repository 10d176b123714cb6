"""The work that a timed function is given, as the type and shape of each array by its name.

Arrays inside anything callable are a model's weights. They belong to the code, and may change with it.
"""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax


def kind(array: Any) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"


def arrays_in(name: str, value: Any, depth: int = 2) -> dict[str, str]:
    """NumPy's, JAX's, PyTorch's or anyone's, in containers and in the attributes of plain objects."""
    found = {}
    with contextlib.suppress(ValueError):  # A dictionary whose keys cannot be sorted is no pytree.
        for path, leaf in jax.tree.leaves_with_path(value, is_leaf=callable):
            place = name + jax.tree_util.keystr(path)
            if callable(leaf) or inspect.ismodule(leaf) or type(leaf).__name__ == "Parameter":
                continue
            if isinstance(getattr(leaf, "shape", 0), tuple) and hasattr(leaf, "dtype"):
                found[place] = kind(leaf)
            elif depth and not hasattr(leaf, "param_groups"):  # PyTorch's optimisers mirror the weights.
                for attribute, inner in getattr(leaf, "__dict__", {}).items():
                    found |= arrays_in(f"{place}.{attribute}", inner, depth - 1)
    return found


def of_call(function: Callable[..., Any], arguments: Sequence[Any]) -> dict[str, str]:
    """The arrays in the arguments, and those that the function has captured."""
    found = arrays_in("arguments", arguments)
    for name, value in _captured(function).items():
        found |= arrays_in(name, value)
    return found


def changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Arrays that were reshaped, and lists that got shorter. A name that came or went may be a weight's."""
    found = [f"{name}: {old[name]} -> {new[name]}" for name in old if new.get(name, old[name]) != old[name]]
    lists = {name[: index.start()] for name in new for index in re.finditer(r"\[\d+\]", name)}
    for name in old:
        # The arguments themselves are no list of samples.
        if name not in new and re.sub(r"\[\d+\]$", "", name) in lists - {"arguments"}:
            found.append(f"{name}: {old[name]} -> (absent)")
    return found


def _captured(function: Any) -> dict[str, Any]:
    if isinstance(function, functools.partial):
        return _captured(function.func) | {"partial": function.args, **function.keywords}
    if inspect.ismethod(function):
        return {"self": function.__self__}
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return {}
    variables = inspect.getclosurevars(function)
    return {**variables.globals, **variables.nonlocals, "defaults": function.__defaults__}
