"""Output folders that lose nothing.

Results are written aside, and moved in when they are whole. A hidden record says which command wrote
each file, and a lock keeps a second process out.
"""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import jax

from neurop.errors import InputError
from neurop.files import PathLike, file_digest, write_json

RECORD, LOCK = ".neurop.json", ".neurop.lock"


@dataclass(frozen=True)
class Output:
    results: Path
    """Where to write files that must appear together."""
    progress: Path
    """For files that grow with the work: the folder itself, unless it holds what is to be replaced."""


@contextmanager
def output_folder(
    out: PathLike,
    command: str,
    results: Collection[str],
    progress: Collection[str] = (),
    *,
    overwrite: bool,
    resume: bool | None = None,
    identity: Any = None,
    inputs: Collection[PathLike] = (),
) -> Iterator[Output]:
    """Claim a folder for the named files, before the work starts. `resume` is None if the command cannot.

    Unasked, only a command without progress files replaces anything, and only its own unedited results.
    Work that was to replace a run is resumed if it has the same `identity`.
    """
    if resume and overwrite:
        raise InputError("give --resume or --overwrite, not both")
    folder, names = Path(out), {*results, *progress}
    aside = folder / f".neurop-{command}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
    leader = jax.process_index() == 0  # Other hosts only read the progress.
    with ExitStack() as stack:
        if leader:
            _lock(folder, stack)
        record, present = _read_record(folder), _among(folder, names)
        ours = _written_by(command, folder, record)
        if not record and _among(folder, progress) and "model.npz" in present:
            ours = present  # A run of release 0.1.0, which kept no record.
        for name in names:
            refuse_input(folder / name, inputs)
        replacing = overwrite or bool(resume and _among(aside, progress))
        resuming = bool(resume and present & set(progress))
        if progress and (ours or present & set(progress)) and not (replacing or resuming):
            ways = "--resume, --overwrite" if resume is False and present & set(progress) else "--overwrite"
            held = "a run" if ours else ", ".join(sorted(present))
            raise InputError(f"{folder} already holds {held}; use {ways} or another folder")

        _refuse_others(folder, set(results), ours, replacing)
        in_place = not (replacing and (ours or present or aside.exists()))
        if not leader:
            yield Output(aside, folder if in_place else aside)
            return
        if not resume:
            shutil.rmtree(aside, ignore_errors=True)
        marks = {name: {"command": command} for name in progress}  # They change, so they have no digest.
        if in_place and progress:
            record = {name: {"command": command} for name in ours} | record | marks
            write_json(folder / RECORD, record)
        try:
            yield Output(aside, folder if in_place else aside)
        finally:
            with suppress(OSError):
                aside.rmdir()

        new = _among(aside, names)
        _refuse_others(folder, new - set(progress), ours, replacing)  # The user may have saved one meanwhile.
        record |= {name: {"command": command, "sha256": file_digest(aside / name)} for name in new} | marks
        for name in new:
            (aside / name).replace(folder / name)
        for name in ours - new - (set(progress) if in_place else set()):
            if not _is_input(folder / name, inputs):
                (folder / name).unlink(missing_ok=True)
        write_json(folder / RECORD, {name: record[name] for name in sorted(_among(folder, record))})
        for path in folder.glob(f".neurop-{command}-*"):
            shutil.rmtree(path)
        for path in folder.glob(f".{'[0-9a-f]' * 32}.partial"):  # Left by an `atomic_write` that was killed.
            path.unlink()


def _refuse_others(folder: Path, names: set[str], ours: set[str], replacing: bool) -> None:
    others = sorted(_among(folder, names) - ours)
    if folders := [name for name in others if (folder / name).is_dir()]:
        raise InputError(f"{folder / folders[0]} is a folder, where a file has to go; use another folder")
    if others and not replacing:
        whose = "a run's " * (folder / "state.npz").exists()
        raise InputError(
            f"{folder} already holds {whose}{', '.join(others)}, which this command did not write, "
            "or which was edited since; use --overwrite or another folder"
        )


def refuse_input(path: Path, inputs: Collection[PathLike]) -> None:
    if _is_input(path, inputs):
        raise InputError(f"{path} is this command's own input, so it is never replaced; write elsewhere")


def _is_input(path: Path, inputs: Collection[PathLike]) -> bool:
    return path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs)


def _lock(folder: Path, stack: ExitStack) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(filelock.FileLock(folder / LOCK, timeout=0))
    except filelock.Timeout:
        raise InputError(f"another process is writing to {folder}; wait, or use another folder") from None
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}") from error


def _among(folder: Path, names: Collection[str]) -> set[str]:
    return {path.name for path in folder.glob("*") if path.name in names}


def _read_record(folder: Path) -> dict[str, dict[str, str]]:
    try:
        return {name: dict(entry) for name, entry in json.loads((folder / RECORD).read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}  # Every file then counts as the user's.


def _written_by(command: str, folder: Path, record: dict[str, dict[str, str]]) -> set[str]:
    """The files that are still as the command left them."""
    return {
        name
        for name in _among(folder, record)
        if record[name].get("command") == command
        and ("sha256" not in record[name] or record[name]["sha256"] == file_digest(folder / name))
    }
