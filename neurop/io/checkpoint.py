"""Checkpoints: one .npz file with arrays by name and a JSON header. Nothing is pickled."""

import inspect
import json
import os
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

import neurop
from neurop import models
from neurop.errors import InputError
from neurop.files import PathLike, atomic_write
from neurop.io.arrays import open_arrays

FORMAT = 1
MODEL_FILE = "model.npz"
MODELS = {name: kind for name in models.__all__ if isinstance(kind := getattr(models, name), type)}
ACTIVATIONS = {
    name: getattr(jax.nn, name)
    for name in (
        "identity",
        "relu",
        "leaky_relu",
        "elu",
        "selu",
        "gelu",
        "silu",
        "mish",
        "sigmoid",
        "softplus",
        "tanh",
    )
}


def save(path: PathLike, model: Any, *, about: dict[str, Any] | None = None) -> None:
    """Write one of this library's models. `about` is any JSON of your own; `read_header` gives it back."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"save(path, model) takes the path first, got a {type(path).__name__}")
    write_tree(path, model, {"model": _describe(model), "about": about or {}})


def load(path: PathLike) -> Any:
    """The model in a checkpoint, or in a run's folder."""
    path = model_file(path)
    if not path.exists() and any(path.parent.glob("state*.npz")) and path.name == MODEL_FILE:
        raise InputError(f"the run in {path.parent} has no model yet; finish it with --resume")
    header = read_header(path)
    if "model" not in header:
        raise InputError(f"{path} holds an unfinished run's state, not a model; finish it with --resume")
    try:
        outline = jax.eval_shape(lambda: _rebuild(header["model"]))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path}: the model's settings are damaged: {error!r}") from error
    return read_tree(path, outline)


def model_file(path: PathLike) -> Path:
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def write_tree(path: PathLike, tree: Any, header: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, "neurop": neurop.__version__} | header, default=np.generic.item)
    arrays: dict[str, Any] = {
        _name(keys): np.asarray(leaf) for keys, leaf in jax.tree.leaves_with_path(tree) if eqx.is_array(leaf)
    }
    with atomic_write(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_header(path: PathLike) -> dict[str, Any]:
    with open_arrays(model_file(path)) as arrays:
        stored = np.asarray(arrays["header"]).tobytes() if "header" in arrays else b""
    try:
        header = json.loads(stored)
        newer = header["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a neurop checkpoint: it has no readable header") from error
    if newer:
        raise InputError(
            f"{path} has format {header['format']}, but this neurop reads up to {FORMAT}; upgrade it"
        )
    return header


def read_tree(path: PathLike, like: Any) -> Any:
    """`like`, with each array replaced by the file's array of the same name and shape."""
    with open_arrays(path) as arrays:
        unused = set(arrays) - {"header"}

        def read(keys: Any, leaf: Any) -> Any:
            if not hasattr(leaf, "shape"):
                return leaf
            stored = arrays[_name(keys)]
            if stored.shape != leaf.shape or stored.dtype.kind != leaf.dtype.kind:
                raise InputError(
                    f"{path}: {_name(keys)!r} is {stored.dtype} {stored.shape}, "
                    f"but should be {leaf.dtype} {leaf.shape}"
                )
            unused.remove(_name(keys))
            return jax.device_put(np.asarray(stored))

        tree = jax.tree.map_with_path(read, like)
    if unused:
        raise InputError(f"{path} holds arrays that the model does not have: {', '.join(sorted(unused))}")
    return tree


def _name(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")


def _arguments(kind: Any) -> list[str]:
    return [name for name in inspect.signature(kind.__init__).parameters if name != "self"]


def _describe(model: Any) -> dict[str, Any]:
    """A model as its constructor's arguments, each of which it keeps under the same name."""
    if type(model) not in MODELS.values():
        raise InputError(f"cannot save a {type(model).__name__}; the models are {', '.join(MODELS)}")
    settings = {name: getattr(model, name) for name in _arguments(type(model)) if name != "key"}
    if "model" in settings:
        settings["model"] = _describe(settings["model"])
    if "activation" in settings:
        names = [name for name, function in ACTIVATIONS.items() if function is settings["activation"]]
        if not names:
            raise InputError(
                f"a checkpoint names its activation, so use one of jax.nn's {', '.join(ACTIVATIONS)}"
            )
        settings["activation"] = names[0]
    return {"type": type(model).__name__} | settings


def _rebuild(description: dict[str, Any]) -> Any:
    settings = dict(description)
    kind = MODELS[settings.pop("type")]
    if "model" in settings:
        settings["model"] = _rebuild(settings["model"])
    if "activation" in settings:
        settings["activation"] = ACTIVATIONS[settings["activation"]]
    if "key" in _arguments(kind):
        settings["key"] = jax.random.key(0)
    return kind(**settings)
