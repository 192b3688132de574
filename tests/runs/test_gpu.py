"""The stand-in GPU changes torch for a whole process, so its checks run in one of their own."""

import subprocess
import sys

from tests.support import ROOT


def test_everything_runs_on_a_stand_in_gpu():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/runs/gpu_checks.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
