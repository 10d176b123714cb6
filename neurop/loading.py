"""Finding a user's function from `FILE.py:NAME` or `package.module:NAME`."""

import functools
import importlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from neurop.errors import InputError


def load_function(reference: str) -> Callable[..., Any]:
    """Run the file or import the module. Its neighbours, or those of the current folder, can be imported."""
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError(f"{reference!r} is neither FILE.py:NAME nor package.module:NAME")
    file = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    with users_code(f"cannot load {place}"):
        module = _run_file(file, file.read_bytes()) if file else importlib.import_module(place)
    if not callable(function := getattr(module, name, None)):
        raise InputError(f"{place} has no function {name!r}")
    return function


# The same classes come back until the file is edited, so that their programs compile once.
@functools.cache
def _run_file(file: Path, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"neurop_user_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(source, file, "exec"), vars(module))
    return module


@contextmanager
def users_code(what_failed: str) -> Iterator[None]:
    """Turn whatever a user's code raises into one line, with the place where it was raised."""
    try:
        yield
    except Exception as error:
        libraries = sys.prefix, sys.base_prefix, str(Path(__file__).parent), "<"
        frames = traceback.extract_tb(error.__traceback__)
        places = [
            f" ({at.filename}, line {at.lineno})" for at in frames if not at.filename.startswith(libraries)
        ]
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{what_failed}: {cause}{''.join(places[-1:])}") from error
