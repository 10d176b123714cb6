"""One side of a comparison with a commit: a pytest that runs one test up to its gate, then answers calls.

    python -m neurop.testing.side CORES SCRATCH GATE FILE TEST [PYTEST ARGUMENT]...

Each call and each answer is a line of JSON. JAX is not imported here: a conftest may have to come first.
"""

import gc
import json
import os
import sys
from collections.abc import Callable, Generator
from typing import Any, NoReturn

import pytest

from neurop.testing.project import name_in_file

NAME = "neurop-side"
# The user's options that would select other tests, start workers, wait for a key or write the run's results.
_SWITCHED_OFF: dict[str, Any] = {
    "keyword": "",
    "markexpr": "",
    "deselect": None,
    "pyargs": False,
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "usepdb": False,
    "trace": False,
    "codspeed": False,
    "xmlpath": None,
    "neurop_report": None,
    "neurop_update": False,
    "neurop_against": None,
}


class Side:
    def __init__(self, scratch: str, gate: str, file: str, test: str) -> None:
        self.scratch, self.gate, self.file, self.test = scratch, gate, file, test
        self.__name__ = NAME  # pytest registers a plugin under it.
        # Copies, since pytest is about to capture the originals. What the test prints goes to the log.
        self._calls, self._answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def serve(self, **functions: Callable[..., Any]) -> NoReturn:
        functions |= {"ready": lambda: None, "modules": loaded_modules}
        gc.freeze()  # Going through all that PyTorch imports would take a second at the exit alone.
        with self._calls, self._answers:
            for line in self._calls:
                name, *arguments = json.loads(line)
                print(json.dumps(functions[name](*arguments)), file=self._answers, flush=True)
        pytest.exit("the comparison is over", 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        vars(config.option).update(_SWITCHED_OFF, basetemp=os.path.join(self.scratch, "tmp"), tbstyle="short")
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        session.config.args = [self.file]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        gc.enable()
        items[:] = [item for item in items if name_in_file(item) == self.test]


def loaded_modules() -> dict[str, str]:
    """The file of each imported module. `vars` does not wake a module that loads its parts lazily."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in [*sys.modules.items()]}
    return {name: file for name, file in files.items() if isinstance(file, str) and os.path.isabs(file)}


if __name__ == "__main__":
    if cores := json.loads(sys.argv[1]):
        os.sched_setaffinity(0, cores)  # Before any library sizes its pool of threads.
    gc.disable()  # Until the tests are collected: it takes a quarter off the time of importing them.
    side = Side(*sys.argv[2:6])
    sys.exit(pytest.main([*sys.argv[6:], "-o", f"cache_dir={side.scratch}/cache"], plugins=[side]))
