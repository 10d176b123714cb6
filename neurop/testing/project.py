"""Where a project's baselines lie, and the name by which each test finds its own."""

import contextlib
import os
import re
from pathlib import Path

import pytest

GPU_ID = "on_gpu"
ROOT = pytest.StashKey[Path]()
# The variables before any of the project's code could set them: one commit's must not reach the other.
ENVIRONMENT = pytest.StashKey[dict[str, str]]()
# Set for a suite that has no history by its nature: why it skips the tests that need a commit.
WITHOUT_HISTORY = pytest.StashKey[str]()


def find_root(config: pytest.Config) -> Path:
    """pytest's root, as it would be without our options.

    pytest picks its root before it loads plugins, so it takes the DIR of `--neurop-report DIR` for a test
    path as soon as that folder exists. The baselines' names and place must not move with it.
    """
    option = config.option
    if option.neurop_baselines or option.neurop_report or option.neurop_against:
        with contextlib.suppress(ImportError, TypeError):  # The function is private to pytest.
            from _pytest.config.findpaths import determine_setup

            return determine_setup(
                inifile=option.inifilename,
                override_ini=None,
                args=option.file_or_dir,
                rootdir_cmd_arg=option.rootdir,
                invocation_dir=config.invocation_params.dir,
            )[0]
    return config.rootpath


def baseline_root(config: pytest.Config) -> Path:
    given = config.getoption("neurop_baselines")
    return config.invocation_params.dir / given if given else config.stash[ROOT] / "baselines"


def anchor(tree: Path | None, baselines: Path) -> Path:
    """A folder to name a test's file from that, unlike pytest's root, is the same however pytest is run."""
    return tree or baselines.resolve().parent


def relative(path: Path, start: Path) -> str:
    """The path from `start`, or all of it if it lies on another of Windows's drives."""
    return Path(os.path.relpath(path, start) if path.drive == start.drive else path).as_posix()


def name_in_file(item: pytest.Item) -> str:
    """Not cut from the node id, which loses the file outside pytest's root and gains xdist's group."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return "::".join([*classes, item.name])


def on_gpu(item: pytest.Item) -> bool:
    """Whether this is the second run of a timing test, the first being on the CPU."""
    return hasattr(item, "callspec") and item.callspec.params.get("neurop_device") == "gpu"


def test_name(item: pytest.Item) -> str:
    """The test's id from the project's root, without its device: one baseline serves both."""
    name = name_in_file(item)
    if on_gpu(item):
        name = re.sub(rf"\[{GPU_ID}\]$|(?<=\[){GPU_ID}-|-{GPU_ID}(?=[]-])", "", name, count=1)
    return f"{relative(item.path, item.config.stash[ROOT])}::{name}"
