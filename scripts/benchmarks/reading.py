"""How reading a table scales: CPU time and peak memory for a log, and for one with ten times the rows.

Each read runs in a new process. Linux and macOS only. Usage: python -m scripts.benchmarks.reading [--rows N]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from lit_ope.sources.loading import load_episodes
from scripts.benchmarks.common import parser_for

WRITERS = {"csv": pyarrow.csv.CSVWriter, "parquet": pyarrow.parquet.ParquetWriter}
EPISODE_LENGTH = 100
BATCH_ROWS = 100_000


def make_batch(rows: np.ndarray, rng: np.random.Generator) -> pa.Table:
    """Steps with 8 observation features and 2 action dimensions."""
    episode, step = np.divmod(rows, EPISODE_LENGTH)
    names = [*(f"obs_{index}" for index in range(8)), "action_0", "action_1", "reward", "log_prob"]
    numbers = {name: rng.normal(size=len(rows)).round(5) for name in names}
    return pa.table({"episode": episode, "step": step, **numbers, "truncated": (step == EPISODE_LENGTH - 1) * 1})


def write_log(path: Path, rows: int, shuffle: bool) -> None:
    rng = np.random.default_rng(0)
    order = rng.permutation(rows) if shuffle else np.arange(rows)
    with WRITERS[path.suffix[1:]](path, make_batch(order[:1], rng).schema) as writer:
        for start in range(0, rows, BATCH_ROWS):
            writer.write_table(make_batch(order[start : start + BATCH_ROWS], rng))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(path: Path, tiny: Path) -> tuple[float, float, float, float]:
    """CPU seconds, and the megabytes of the arrays, of start-up, and of the peak above start-up."""
    load_episodes(tiny)
    start_up, start = peak_megabytes(), time.process_time()
    episodes = load_episodes(path)
    seconds = time.process_time() - start
    size = sum(value.nbytes for value in vars(episodes).values() if isinstance(value, np.ndarray)) / 1e6
    return seconds, size, start_up, peak_megabytes() - start_up


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the smaller log")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--shuffle", action="store_true", help="write the rows in a random order")
    args = parser.parse_args()
    print("| format | rows | CPU s | time ratio | arrays MB | start-up MB | peak above start-up / arrays |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in args.formats:
            path, tiny, times = Path(folder, f"log.{suffix}"), Path(folder, f"tiny.{suffix}"), []
            in_new_process(write_log, tiny, EPISODE_LENGTH, False)
            for rows in (args.rows, 10 * args.rows):
                in_new_process(write_log, path, rows, args.shuffle)
                seconds, size, start_up, peak = in_new_process(measure, path, tiny)
                times.append(seconds)
                figures = f"{seconds:.2f} | {seconds / times[0]:.1f} | {size:.0f} | {start_up:.0f} | {peak / size:.2f}"
                print(f"| {suffix} | {rows:,} | {figures} |", flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
