"""What git knows of a folder or a file. Without git, or outside a repository, that is nothing."""

import subprocess
from pathlib import Path

MOST_COMMITS = 20


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()


def commit(folder: Path) -> str:
    return _git(folder, "describe", "--always", "--dirty", "--exclude=*") or "unknown"


def versions(path: Path) -> list[tuple[str, str]]:
    """The file's latest committed versions, oldest first, as (commit and date, text)."""
    log = _git(
        path.parent, "log", f"-{MOST_COMMITS}", "--no-show-signature", "--format=%h %cs", "--", path.name
    )
    labels = reversed(log.splitlines())
    return [(label, _git(path.parent, "show", f"{label.split()[0]}:./{path.name}")) for label in labels]
