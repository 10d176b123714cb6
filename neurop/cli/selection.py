"""The pytest plugin with which `neurop check` picks its tests, from whichever folder it is run in."""

from pathlib import Path

import pytest

MAIN_JOB = ("tests/properties", "tests/accuracy", "benchmarks")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    root, given = early_config.rootpath, early_config.known_args_namespace.file_or_dir
    if not given:
        given.extend(MAIN_JOB)
        args.extend(MAIN_JOB)
    for index, name in enumerate(given):
        if Path(root, name.split("::")[0]).exists():
            args[len(args) - 1 - args[::-1].index(name)] = given[index] = str(root / name)
