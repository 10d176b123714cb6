"""Reading a repository. Nothing here changes its working tree, its index or its references."""

import os
import subprocess
import tempfile
from pathlib import Path

from neurop.errors import InputError

_SUBMODULE_MODE = "160000"


class GitError(InputError):
    """git is missing, or has refused."""


def raw(folder: Path, *arguments: str | Path, **variables: str) -> bytes:
    # Without this option even `git status` rewrites the index.
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, env=os.environ | variables)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from error
    if done.returncode:
        raise GitError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def run(folder: Path, *arguments: str | Path, **variables: str) -> str:
    return os.fsdecode(raw(folder, *arguments, **variables)).rstrip("\n")


def ask(folder: Path, *arguments: str | Path) -> str:
    """Like `run`, but the answer is empty where git has none, as outside a repository."""
    try:
        return run(folder, *arguments)
    except GitError:
        return ""


def entries(folder: Path, command: str, *arguments: str | Path) -> list[str]:
    """The entries that a command lists, whatever characters their paths hold."""
    return run(folder, command, "-z", *arguments).split("\0")[:-1]


def top(folder: Path) -> Path | None:
    """The root of the working tree that holds the folder."""
    found = ask(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def resolve(folder: Path, revision: str) -> str:
    found = ask(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not found:
        raise GitError(f"git knows no commit {revision!r} in {folder}; in a shallow clone, fetch it first")
    return found


def describe(folder: Path) -> str:
    """The short hash of HEAD, marked if tracked files have changed since."""
    commit = ask(folder, "rev-parse", "--short", "HEAD")
    dirty = commit and ask(folder, "status", "--porcelain", "--untracked-files=no")
    return f"{commit}-dirty" if dirty else commit or "unknown"


def extract(tree: Path, commit: str, target: Path) -> None:
    """Write a commit's files, and its submodules', to `target`. `git archive` would leave some out."""
    with tempfile.TemporaryDirectory() as scratch:
        index = os.path.join(scratch, "index")
        run(tree, "read-tree", commit, GIT_INDEX_FILE=index)
        run(tree, "checkout-index", "--all", f"--prefix={target.as_posix()}/", GIT_INDEX_FILE=index)
    for entry in entries(tree, "ls-tree", "-r", commit):
        mode, _, inner, name = entry.split(maxsplit=3)
        if mode == _SUBMODULE_MODE and (tree / name / ".git").exists():
            extract(tree / name, inner, target / name)


def versions(path: Path) -> list[tuple[str, str]]:
    """The file's committed versions, oldest first, as (commit and date, text)."""
    log = ask(path.parent, "log", "-20", "--no-show-signature", "--format=%h %cs", "--", path.name)
    labels = reversed(log.splitlines())
    return [(label, ask(path.parent, "show", f"{label.split()[0]}:./{path.name}")) for label in labels]
