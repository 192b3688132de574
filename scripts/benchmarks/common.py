"""What the benchmarks and the papers' experiments share. Run any of them from the checkout, with `python -m`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lit_ope.core.files import write_json
from lit_ope.functional.intervals import t_interval

ROOT = Path(__file__).resolve().parents[2]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    """The result in that JSON file, which is measured only if it is not there. So the same command resumes."""
    if not path.exists():
        write_json(path, measure())
    return json.loads(path.read_bytes())


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that a time includes every model."""
    with tempfile.TemporaryDirectory() as os.environ["LIT_OPE_CACHE"]:
        yield


def command_cost(args: Sequence[str], folder: Path | str = ".", checkout: Path = ROOT) -> Cost:
    """Of a lit_ope command in a new process. Linux only."""
    began, environment = time.perf_counter(), {**os.environ, "PYTHONPATH": str(checkout)}
    with tempfile.TemporaryFile("w+") as output:
        line = [sys.executable, "-P", "-m", "lit_ope", *args]
        process = subprocess.Popen(line, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read())
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10)


def with_margin(values: Sequence[float], form: str = ".1f") -> str:
    """The mean, and the half-width of its 95% interval over seeds."""
    mean = float(np.mean(values))
    return f"{mean:{form}}" + (f" ± {t_interval(np.array(values))[1] - mean:.1f}" if len(values) > 1 else "")
