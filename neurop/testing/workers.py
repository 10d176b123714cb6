"""Under xdist, a timing waits until the other workers have finished their tests, and they wait for it."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

NAME = "neurop-workers"


class Workers:
    """Registered in each worker of a run that has timing tests."""

    def __init__(self, config: Any) -> None:
        from filelock import ReadWriteLock

        # xdist puts each worker's temporary folder inside the run's own.
        shared = (
            Path(config.option.basetemp).parent if config.option.basetemp else Path(tempfile.gettempdir())
        )
        self.lock = ReadWriteLock(shared / f"neurop-{config.workerinput['testrunuid']}.lock")
        config.add_cleanup(self.lock.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
        with self.lock.read_lock():
            return (yield)


@contextmanager
def alone(config: pytest.Config) -> Iterator[None]:
    workers = config.pluginmanager.get_plugin(NAME)
    if not isinstance(workers, Workers):
        yield
        return
    workers.lock.release()
    try:
        with workers.lock.write_lock():
            yield
    finally:
        workers.lock.acquire_read()
