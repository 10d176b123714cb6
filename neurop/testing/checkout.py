"""A commit's files in a scratch folder, and what makes a process import them in place of today's."""

import filecmp
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from neurop import git
from neurop.testing import history
from neurop.testing.side import loaded_modules

_CHECKOUTS = pytest.StashKey[dict[tuple[Path, str], "Checkout"]]()
# Built from today's code, so of no use to another commit.
_BUILT = ("__pycache__/", "_cache/", ".pyc", ".so", ".pyd")


class Checkout:
    def __init__(self, tree: Path, commit: str, folder: Path) -> None:
        self.tree, self.commit, self.folder = tree, commit, folder
        git.extract(tree, commit, folder)
        link_ignored(tree, folder)

    @classmethod
    def of(cls, config: pytest.Config, tree: Path, commit: str) -> "Checkout":
        """One for all the tests of a run."""
        made = config.stash.setdefault(_CHECKOUTS, {})
        if (tree, commit) not in made:
            scratch = Path(tempfile.mkdtemp(prefix="neurop-")).resolve()
            config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
            made[tree, commit] = cls(tree, commit, scratch / tree.name)
        return made[tree, commit]

    def moved(self, path: Path) -> Path:
        return moved(path, self.tree, self.folder)

    def import_path(self) -> list[Path]:
        roots = [*self._packages().values(), self.tree, self.tree / "src"]
        return [*dict.fromkeys(map(self.moved, [*roots, *map(Path, sys.path)]))]

    def prove_imported(self, modules: dict[str, str]) -> None:
        """Refuse a process that took any of the project's modules from elsewhere than this checkout."""
        packages = self._packages()
        for name, file in modules.items():
            if Path(file).is_relative_to(self.folder):
                continue
            if name.partition(".")[0] in packages or _in_project(Path(file).resolve(), self.tree):
                raise history.no_reference(
                    f"the run of {self.commit[:7]} imported {name} from {file}, not from that commit; "
                    "remove the absolute path or import hook that leads there"
                )

    def _packages(self) -> dict[str, Path]:
        """The project's packages that this process has imported, each with the folder that holds its source.

        They are known by their content, since `pip install .` leaves a copy of them elsewhere.
        """
        sources = defaultdict(list)
        for path in history.files(self.tree):
            sources[path.name].append(path)
        found = {}
        for name, file in loaded_modules().items():
            path = Path(file)
            tail = path.parts[-(name.count(".") + 1 + (path.stem == "__init__")) :]
            for source in sources.get(path.name, ()):
                alike = source.parts[-len(tail) :] == tail and source.is_file() and path.is_file()
                if alike and source.stat().st_size and filecmp.cmp(source, path):
                    found[name.partition(".")[0]] = source.parents[len(tail) - 1]
        return {name: root for name, root in found.items() if root.is_relative_to(self.tree)}


def link_ignored(tree: Path, folder: Path) -> list[str]:
    """A test may need files that git ignores, such as data or a generated version number."""
    ignored = git.entries(tree, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    linked = []
    for name in ignored:
        link = folder / name
        if not name.endswith(_BUILT) and link.parent.is_dir() and not link.exists():
            link.symlink_to(tree / name)
            linked.append(name)
    return linked


def moved(path: Path, tree: Path, folder: Path) -> Path:
    """The counterpart in `folder` of a path in the working tree. Any other path stays as it is."""
    path = path.resolve()
    return folder / path.relative_to(tree) if _in_project(path, tree) else path


def _in_project(path: Path, tree: Path) -> bool:
    """A virtual environment may lie inside the working tree."""
    return path.is_relative_to(tree) and "site-packages" not in path.relative_to(tree).parts
