import json
import subprocess
import textwrap

# pytester unloads whatever an in-process run imported, and JAX does not survive being imported twice.
import jax
import optax  # noqa: F401
import pytest
import scipy.linalg  # noqa: F401

from neurop.report import page, trend  # noqa: F401
from neurop.testing import accuracy, checks, references, timing  # noqa: F401

jax.export.deserialize(jax.export.export(jax.jit(jax.numpy.sin))(1.0).serialize())  # It imports lazily.

PLUGINS = "-p neurop.testing.plugin -p pytest_benchmark.plugin -p xdist.plugin"
WARNINGS = "error\n  ignore:Error reading persistent compilation cache entry"


class Project:
    """Somebody else's project, with one test file."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        pytester.makeini(f"[pytest]\nfilterwarnings = {WARNINGS}\naddopts = {PLUGINS}")
        (self.path / ".gitignore").write_text("report/\nrunpytest-*\nstd???\n.*cache/\ndata/\n")

    def write(self, source):
        header = "import time\nimport equinox as eqx, jax, jax.numpy as jnp, numpy as np, pytest\n"
        self.pytester.makepyfile(test_model=header + textwrap.dedent(source))

    def run(self, *arguments, spawn=False):
        run = self.pytester.runpytest_subprocess if spawn else self.pytester.runpytest_inprocess
        result = run("--neurop-report=report", "--neurop-device=cpu", *arguments)
        result.report = json.loads((self.path / "report/report.json").read_text())
        result.verdicts = result.report["verdicts"]
        result.statuses = [verdict["status"] for verdict in result.verdicts]
        return result

    def update(self, *arguments):
        result = self.run("--neurop-update", *arguments)
        assert result.ret == 0
        return result

    def expect(self, status, *fragments, arguments=(), outcome="failed"):
        """Run the one test, and check its outcome, its verdict and what the terminal said."""
        result = self.run(*arguments)
        result.assert_outcomes(**{outcome: 1})
        assert (result.ret, result.statuses) == (outcome == "failed", [status])
        for fragment in (status, *fragments):
            assert fragment in result.stdout.str()
        return result.verdicts[0]

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        command = ["git", "-C", self.path, *identity, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self):
        """Commit everything, and give the commit's hash."""
        self.git("init")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "Step")
        return self.git("rev-parse", "HEAD")

    def accept(self, *arguments):
        self.git("init")
        self.update(*arguments)
        return self.commit()

    def baselines(self, pattern="*.json"):
        return sorted(self.path.glob(f"baselines/*/{pattern}"))

    def edit_baseline(self, **fields):
        (path,) = self.baselines()
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture
def project(pytester, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    # A file rewritten within a second would look cached.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setattr(references, "PAIR_SECONDS", (0.1, 0.1, 0.5, 1, 2))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # The processes start sooner.
    monkeypatch.setattr(timing, "TABLE_SECONDS", 0.01)
    return Project(pytester)
