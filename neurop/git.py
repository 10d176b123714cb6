"""Asking git, without changing the working tree or the index."""

import io
import os
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from neurop.errors import InputError

_SUBMODULE_MODE = "160000"
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
)


class GitError(InputError):
    """git is missing, or has refused."""


def environment() -> dict[str, str]:
    """Ours, less what a git hook or alias sets to name its repository, which overrides any folder."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def raw(folder: Path, *arguments: str | Path, stdin: bytes = b"", index: str | None = None) -> bytes:
    # Without this option even `git status` rewrites the index.
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    variables = environment() | ({"GIT_INDEX_FILE": index} if index else {})
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=variables)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from error
    if done.returncode:
        raise GitError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def run(folder: Path, *arguments: str | Path) -> str:
    return os.fsdecode(raw(folder, *arguments)).rstrip("\n")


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
        raw(tree, "read-tree", commit, index=index)
        raw(tree, "checkout-index", "--all", f"--prefix={target.as_posix()}/", index=index)
    for entry in entries(tree, "ls-tree", "-r", commit):
        mode, _, inner, name = entry.split(maxsplit=3)
        if mode == _SUBMODULE_MODE and (tree / name / ".git").exists():
            extract(tree / name, inner, target / name)


def age(folder: Path, commit: str) -> tuple[str, int]:
    """The commit's time in UTC, and its number of ancestors. The time is empty if git does not know it."""
    stamp = ask(folder, "log", "-1", "--no-show-signature", "--format=%ct", "--end-of-options", commit, "--")
    if not stamp:
        return "", 0
    return datetime.fromtimestamp(int(stamp), UTC).isoformat(), int(
        run(folder, "rev-list", "--count", commit)
    )


def versions(folder: Path, pattern: str) -> dict[str, list[tuple[str, bytes]]]:
    """The committed versions of each file in the folder, oldest first, as (commit and date, content)."""
    options = ["--reverse", "--first-parent", "-m", "--raw", "--no-abbrev", "--no-renames", "--diff-filter=d"]
    log = ask(folder, "log", *options, "--no-show-signature", "--format=%H %cs", "--", pattern)
    changes, label = [], ""
    for line in filter(None, log.splitlines()):
        if line.startswith(":"):  # ":mode mode blob blob status<tab>path"
            changes.append((line.rpartition("\t")[2].rpartition("/")[2], label, line.split()[3]))
        else:
            label = f"{line[:7]} {line.split()[1]}"
    wanted = "".join(f"{blob}\n" for _, _, blob in changes).encode()
    blobs = io.BytesIO(raw(folder, "cat-file", "--batch", stdin=wanted) if changes else b"")
    found: dict[str, list[tuple[str, bytes]]] = {}
    for name, label, _ in changes:
        size = int(blobs.readline().split()[2])
        found.setdefault(name, []).append((label, blobs.read(size + 1)))
    return found
