"""Every command on a log, and on one of ten times the size: CPU seconds and peak memory. Linux only.

    OMP_NUM_THREADS=1 python -m scripts.benchmark_scale [--episodes 20000]

The log is the tutorial's. Each command runs in a new process, with an empty model cache unless it reads a trained run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from examples.make_log import simulate

ROOT = Path(__file__).resolve().parent.parent
COLUMNS = (
    "episode=customer,step=week,obs=engagement,action=offer,reward=revenue,terminated=churned,truncated=trial_over"
)
POLICIES = [f"--policy={name}={ROOT}/examples/offers.py:{name}" for name in ("targeted", "sparing", "nudged")]


def commands(episodes: int) -> list[list[str]]:
    log, collected = ["--data=log.csv", f"--columns={COLUMNS}"], f"--episodes={max(episodes // 100, 1)}"
    return [
        ["inspect", *log],
        ["evaluate", *log, *POLICIES, "--gamma=1", "--by=region", "--out=report"],
        ["fit", "--config=from_log", "--data.source=log.csv", f"--data.columns={COLUMNS}", "--wandb.mode=disabled"],
        ["test"],
        ["export", "--out=policy.onnx"],
        ["collect", "--env=Pendulum-v1", "--policy=lit_ope.envs.pendulum:swing_up_torque", collected, "--out=new-v0"],
    ]


def cost(args: list[str], folder: Path) -> tuple[float, float]:
    """CPU seconds and megabytes."""
    cache = folder / ("evaluate_cache" if args[0] == "evaluate" else "fit_cache")
    with (folder / "output").open("w") as output:
        settings = {"cwd": folder, "env": {**os.environ, "LIT_OPE_CACHE": str(cache)}}
        process = subprocess.Popen([sys.executable, "-m", "lit_ope", *args], stdout=output, stderr=output, **settings)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "output").read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10


def costs(episodes: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        log = simulate(lambda engagement: np.full(len(engagement), 0.5), episodes)
        log.assign(region=np.array(["east", "north", "west"])[log.customer % 3]).to_csv(
            f"{folder}/log.csv", index=False
        )
        print(f"{episodes:,} episodes, {len(log):,} steps", flush=True)
        return {args[0]: cost(args, Path(folder)) for args in commands(episodes)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, default=20_000, help="of the smaller log")
    episodes = parser.parse_args().episodes
    small, large = costs(episodes), costs(10 * episodes)
    for name, (seconds, megabytes) in small.items():
        time_ratio, memory_ratio = np.divide(large[name], small[name])
        print(f"| `{name}` | {seconds:.1f} s | {megabytes:,.0f} MB | {time_ratio:.1f} | {memory_ratio:.1f} |")
