"""Settings that can be changed by name, from text too."""

import dataclasses
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

from neurop.errors import InputError

MAX_SETTING = 10**6


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for name, value in self.settings().items():
            if isinstance(value, int | float) and not 0 <= value <= MAX_SETTING:
                raise InputError(f"{name} must be from 0 to {MAX_SETTING:,}, got {value}")

    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other values, which may be written as on the command line."""
        kinds = {name: kind for name, kind in get_type_hints(type(self)).items() if name in self.settings()}
        values = {}
        for name, value in changes.items():
            if name not in kinds:
                raise InputError(f"unknown setting {name!r}; the settings are {', '.join(sorted(kinds))}")
            try:
                values[name] = _parse(
                    ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value), kinds[name]
                )
            except ValueError as error:
                raise InputError(f"{name}={value}: {error}") from error
        return dataclasses.replace(self, **values)


def _parse(text: str, kind: Any) -> Any:
    word = text.strip().lower()
    if not word:
        raise ValueError("the value is missing")
    if get_origin(kind) is types.UnionType:
        return None if word == "none" else _parse(text, get_args(kind)[0])
    if get_origin(kind) is tuple:
        return tuple(
            _parse(item, int) for item in word.strip("()[]").rstrip(",").replace("x", ",").split(",")
        )
    if get_origin(kind) is Literal or kind is bool:
        choices = {"true": True, "false": False} if kind is bool else {name: name for name in get_args(kind)}
        if word not in choices:
            raise ValueError(f"use one of {', '.join(choices)}")
        return choices[word]
    try:
        return kind(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a {'whole ' * (kind is int)}number") from None
