"""The file from which an interrupted `fit` goes on."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from neurop.errors import InputError
from neurop.files import PathLike
from neurop.io.checkpoint import read_header, read_tree, write_tree

# The state is written again once training has run this many times as long as the last write took.
PATIENCE = 50


@dataclass
class Checkpoint:
    """With `resume`, a state found at `path` is continued, provided that it has the same `settings`.

    `on_start` is called when the model and data have proved to fit, before anything is saved.
    """

    path: PathLike
    resume: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    on_start: Callable[[], None] = lambda: None
    _next_save: float = field(default=0.0, init=False, repr=False)

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        """The stored arrays, and the notes saved with them."""
        if not (self.resume and Path(self.path).exists()):
            return None
        header = read_header(self.path)
        if "progress" not in header:
            raise InputError(f"{self.path} is not a training state")
        old, new = header["settings"], json.loads(json.dumps(self.settings))
        changes = [
            f"{name} was {old.get(name)}, now {new.get(name)}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        if changes:
            raise InputError(f"cannot resume from {self.path}, which is another run: {'; '.join(changes)}")
        return read_tree(self.path, like), header["progress"]

    def due(self) -> bool:
        return time.perf_counter() > self._next_save

    def save(self, tree: Any, progress: dict[str, Any]) -> None:
        started = time.perf_counter()
        write_tree(self.path, tree, {"settings": self.settings, "progress": progress})
        self._next_save = started + PATIENCE * (time.perf_counter() - started)
