"""Every command on a log, and on one of ten times the size: CPU seconds and peak memory. Linux only.

    OMP_NUM_THREADS=1 python -m scripts.benchmarks.scale [--episodes 20000]

The log is the tutorial's. Each command runs in a new process, with an empty model cache.
"""

import tempfile

import numpy as np

from examples.make_log import simulate
from scripts.benchmarks.common import ROOT, command_cost, empty_cache, parser_for

COLUMNS = (
    "episode=customer,step=week,obs=engagement,action=offer,reward=revenue,terminated=churned,truncated=trial_over"
)
POLICIES = [f"--policy={name}={ROOT}/examples/offers.py:{name}" for name in ("targeted", "sparing", "nudged")]


def commands(episodes: int) -> list[list[str]]:
    log, collected = ["--data=log.csv", f"--columns={COLUMNS}"], f"--episodes={max(episodes // 100, 1)}"
    own_log = ["--data.source=log.csv", f"--data.columns={COLUMNS}"]
    return [
        ["inspect", *log],
        ["evaluate", *log, *POLICIES, "--gamma=1", "--by=region", "--out=report"],
        ["fit", "--config=from_log", *own_log, "--wandb.mode=disabled", "--run_dir=run"],
        ["test", "--run_dir=run"],
        ["predict", "--policy=run", "--data=log.csv", "--out=actions.csv"],
        ["export", "--run_dir=run", "--out=policy.onnx"],
        ["collect", "--env=Pendulum-v1", "--policy=lit_ope.envs.pendulum:swing_up_torque", collected, "--out=new-v0"],
    ]


def costs(episodes: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        log = simulate(lambda engagement: np.full(len(engagement), 0.5), episodes)
        log.assign(region=np.array(["east", "north", "west"])[log.customer % 3]).to_csv(
            f"{folder}/log.csv", index=False
        )
        print(f"{episodes:,} episodes, {len(log):,} steps", flush=True)
        found = {}
        for args in commands(episodes):
            with empty_cache():
                found[args[0]] = command_cost(args, folder)[1:]
        return found


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--episodes", type=int, default=20_000, help="of the smaller log")
    episodes = parser.parse_args().episodes
    small, large = costs(episodes), costs(10 * episodes)
    for name, (seconds, megabytes) in small.items():
        time_ratio, memory_ratio = np.divide(large[name], small[name])
        print(f"| `{name}` | {seconds:.1f} s | {megabytes:,.0f} MB | {time_ratio:.1f} | {memory_ratio:.1f} |")
