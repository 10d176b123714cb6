"""An accuracy test's settings, in the form in which its baseline keeps them."""

import dataclasses
import enum
import json
from collections.abc import Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from neurop.testing.store import invalid


def as_json(settings: Any) -> dict[str, Any]:
    """The settings as they will read back from a baseline, so that the two compare equal."""
    try:
        text = json.dumps({} if settings is None else settings, default=_plain)
    except (TypeError, ValueError) as error:
        raise invalid(f"settings cannot be stored: {error}") from None
    stored = json.loads(text, parse_constant=str)
    if not isinstance(stored, dict):
        raise invalid(f"settings must be a dict or a dataclass, got {settings!r:.60}")
    return stored


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum | PurePath | range):
        return str(value)
    # A name says all of a class or a top-level function. A closure or a method holds more than it shows.
    nested = "<" in getattr(value, "__qualname__", "") and not isinstance(value, type)
    bound = not isinstance(getattr(value, "__self__", None), ModuleType | None)
    if hasattr(value, "__name__") and not (nested or bound):
        return value.__name__
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r:.80} has no stable form; give the numbers and names that it is made from")
