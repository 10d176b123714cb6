import os
from pathlib import Path

import hypothesis
import pytest

from neurop.files import cache_folder

# Named like the entry point, so that the suite also runs in a checkout that was never installed.
pytest_plugins = ["neurop.testing.plugin"]

# Every new shape compiles a program, so examples are few, fixed and have no deadline.
hypothesis.settings.register_profile("quick", max_examples=10, derandomize=True, deadline=None, database=None)
hypothesis.settings.register_profile("thorough", max_examples=200, deadline=None)
hypothesis.settings.load_profile("quick")
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
# Compiling is most of the suite's time, and its workers and child processes repeat many programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or each worker would take most of a GPU.


@pytest.fixture
def outside_data():
    """The folder of other projects' data files that NEUROP_DATA names."""
    if not os.environ.get("NEUROP_DATA"):
        pytest.skip("needs outside data: set NEUROP_DATA (see docs/development.md)")
    return Path(os.environ["NEUROP_DATA"])
