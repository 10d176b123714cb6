"""The pytest plugin. Every pytest run loads it, so the gates, and JAX, are imported only when used.

PYTEST_DONT_REWRITE: it has no assertions, and pytest would warn of them after an editable install.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from neurop.testing.accuracy import AccuracyGate
    from neurop.testing.gate import Gate
    from neurop.testing.timing import TimingGate

GPU_ID = "on_gpu"
NO_GPU = 'JAX finds no GPU (its CUDA build comes with: pip install ".[cuda]")'
NO_BASELINE = "no comparable baseline"
_GATES = pytest.StashKey[list["Gate"]]()
PROJECT_ROOT = pytest.StashKey[Path]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("neurop", "accuracy and timing gates").addoption
    add("--neurop-update", action="store_true", help="write the selected tests' baselines")
    add("--neurop-baselines", metavar="DIR", help="where baselines lie (default: baselines/ under the root)")
    add("--neurop-device", choices=("cpu", "gpu"), help="run on this device only; fail if there is none")
    add("--neurop-report", metavar="DIR", help="write the verdicts there as HTML, JSON and Markdown")


def pytest_configure(config: pytest.Config) -> None:
    from neurop.testing.session import Recorder

    config.addinivalue_line(
        "markers", "cpu_and_gpu: without a GPU, list this timing test's GPU run as skipped"
    )
    config.stash[PROJECT_ROOT] = _project_root(config)
    config.pluginmanager.register(Recorder(config), "neurop-recorder")


def _project_root(config: pytest.Config) -> Path:
    """pytest's root, as it would be without our options.

    pytest picks its root before it loads plugins, so it takes the DIR of `--neurop-report DIR` for a test
    path as soon as that folder exists. The baselines' names and place must not move with it.
    """
    option = config.option
    if option.neurop_baselines or option.neurop_report:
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
    return config.invocation_params.dir / given if given else config.stash[PROJECT_ROOT] / "baselines"


def test_name(item: pytest.Item) -> str:
    """The test's id from the project's root, without its device: one stored program serves both."""
    name, root = item.nodeid, item.config.stash[PROJECT_ROOT]
    if root != item.config.rootpath:
        name = f"{Path(os.path.relpath(item.path, root)).as_posix()}::{name.partition('::')[2]}"
    if not hasattr(item, "callspec") or item.callspec.params.get("neurop_device") != "gpu":
        return name
    return re.sub(rf"\[{GPU_ID}\]$|(?<=\[){GPU_ID}-|-{GPU_ID}(?=[]-])", "", name, count=1)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a timing test on each device. Its CPU run keeps the plain id, so that is the same everywhere."""
    if "timing_regression" not in metafunc.fixturenames or metafunc.config.getoption("neurop_device"):
        return
    from neurop.testing.environment import gpus

    if gpus() or metafunc.definition.get_closest_marker("cpu_and_gpu"):
        skip = pytest.mark.skipif(not gpus(), reason=NO_GPU)
        devices = [pytest.param("cpu", id=pytest.HIDDEN_PARAM), pytest.param("gpu", id=GPU_ID, marks=skip)]
        metafunc.parametrize("neurop_device", devices)


@pytest.fixture
def neurop_device(request: pytest.FixtureRequest) -> str:
    """Where this timing test runs: "cpu" or "gpu"."""
    return request.config.getoption("neurop_device") or "cpu"


@pytest.fixture
def accuracy_regression(request: pytest.FixtureRequest) -> "AccuracyGate":
    """accuracy_regression(train_and_score, seeds=range(5), *, settings=, ceilings=, tolerance=)"""
    from neurop.testing.accuracy import AccuracyGate

    gate = AccuracyGate(request.node, "accuracy")
    request.node.stash.setdefault(_GATES, []).append(gate)
    return gate


@pytest.fixture
def timing_regression(
    request: pytest.FixtureRequest, benchmark: Any, neurop_device: str
) -> Iterator["TimingGate"]:
    """timing_regression(function, *arguments, tolerance=, memory_tolerance=, host=)"""
    from neurop.testing.timing import TimingGate

    gate = TimingGate(request.node, benchmark)
    request.node.stash.setdefault(_GATES, []).append(gate)
    yield gate
    benchmark.skipped = True  # Or it adds a warning of its own to a test that ended before the timing.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    __tracebackhide__ = True
    if platform := getattr(item, "funcargs", {}).get("neurop_device", item.config.option.neurop_device):
        import jax

        from neurop.testing.environment import gpus

        if platform == "gpu" and not gpus():
            pytest.fail(f"--neurop-device gpu: {NO_GPU}", pytrace=False)
        with jax.default_device(jax.devices(platform)[0]):
            yield
    else:
        yield
    gates = item.stash.get(_GATES, [])
    for gate in gates:
        verdict = gate.verdict
        if not gate.called:
            gate.decide("invalid", f"the test never called {verdict.gate}_regression")
        if verdict.tone == "bad":  # Also when the test caught the gate's failure.
            pytest.fail(f"{verdict.status}: {verdict.summary}", pytrace=False)
    if gates and all(gate.verdict.status == NO_BASELINE for gate in gates):
        pytest.skip(f"{NO_BASELINE}: {gates[0].verdict.summary}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and _GATES in item.stash:
        verdicts = []
        for gate in item.stash[_GATES]:
            if gate.verdict.status == "crashed" and call.excinfo:
                gate.decide("not judged" if report.skipped else "crashed", call.excinfo.exconly()[:300])
            verdicts.append(dataclasses.asdict(gate.verdict))
        if isinstance(report.longrepr, tuple) and NO_BASELINE in report.longrepr[2]:
            path, line, _ = item.reportinfo()  # The place of our own skip is the test, not this plugin.
            report.longrepr = (str(path), (line or 0) + 1, report.longrepr[2])
        report.neurop_verdicts = verdicts  # Plain data on the report is what xdist carries to its controller.
        del item.stash[_GATES]  # A rerun of the test starts afresh.
    return report
