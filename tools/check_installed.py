"""Run `neurop check` from an empty folder, so that it tests the installed wheel and not a checkout."""

import subprocess
import sys
import tempfile

with tempfile.TemporaryDirectory() as folder:
    sys.exit(subprocess.call([sys.executable, "-m", "neurop", "check", *sys.argv[1:]], cwd=folder))
