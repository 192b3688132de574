"""Times whole commands against a yardstick that runs in turn with them, and prints the ratios. Use a quiet machine.

    python -m scripts.benchmarks.commands busy actions
    python -m scripts.benchmarks.commands busy -- fit --config dpe_hopper --data.source FILE --trainer.max_steps 300
    python -m scripts.benchmarks.commands table --table acic.csv
    python -m scripts.benchmarks.commands earlier --checkout OLD -- evaluate --data LOG --policy NAME=FILE --gamma 1

`table` takes a log with obs_* columns, a 0/1 action and a reward. `earlier` runs a command here and in OLD.
It and `busy` run a small `fit`, unless a command follows `--`. Give files by their absolute paths.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.benchmarks.common import ROOT, command_cost, empty_cache, parser_for

FIT = [
    "fit",
    "--config=dpe_pendulum",
    "--trainer.max_steps=1000",
    "--trainer.limit_val_batches=0",
    "--wandb.mode=disabled",
]


def timed(work: Callable[[], object]) -> float:
    with empty_cache():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began


def command(args: list[str], checkout: Path = ROOT) -> float:
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        return command_cost([*args, *["--out=out"] * (args[0] == "evaluate")], folder, checkout).seconds


def show(work: str, ours: float, yardstick: float) -> None:
    print(f"| {work} | {ours:.3g} s | {yardstick:.3g} s | {ours / yardstick:.2f} |", flush=True)


def busy(options: argparse.Namespace) -> None:
    args = options.args or FIT
    alone = command(args, options.checkout)
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        show("with a busy process on each core, against alone", command(args, options.checkout), alone)


def earlier(options: argparse.Namespace) -> None:
    options.args = options.args or FIT
    show(
        f"`{options.args[0]}`, against the other checkout",
        command(options.args),
        command(options.args, options.checkout),
    )


def table(options: argparse.Namespace) -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.model_selection import KFold

    from lit_ope import evaluate

    log = pd.read_csv(options.table)
    features = pd.get_dummies(log.filter(like="obs_")).to_numpy(float)
    policies = {"all": lambda x: np.ones(len(x)), "none": lambda x: np.zeros(len(x))}

    def aipw_fits() -> None:
        for rows, _ in KFold(3, shuffle=True, random_state=0).split(features):
            HistGradientBoostingClassifier().fit(features[rows], log.action[rows])
            for arm in (rows[log.action[rows] == action] for action in (0, 1)):
                HistGradientBoostingRegressor().fit(features[arm], log.reward[arm])

    rounds = [(timed(lambda: evaluate(log, policies, gamma=1, progress=False)), timed(aipw_fits)) for _ in range(3)]
    show("`evaluate` on a table, against the fits of a 3-fold AIPW", *np.median(rounds, axis=0))


def actions(options: argparse.Namespace) -> None:
    import torch

    from lit_ope import evaluate

    rng, logits = np.random.default_rng(0), torch.randn(5, 5000, generator=torch.Generator().manual_seed(0)) / 4

    def seconds(rows: int) -> float:
        features, action = rng.normal(size=(rows, 5)), rng.integers(5000, size=rows)
        reward = features[:, 0] * logits[0].numpy()[action] + rng.normal(size=rows)
        log = pd.DataFrame(features).add_prefix("obs_").assign(action=action, reward=reward, propensity=1 / 5000)
        policies = {"softmax": lambda x: torch.distributions.Categorical(logits=x @ logits)}
        return timed(lambda: evaluate(log, policies, gamma=1, progress=False))

    show("5,000 actions: 100,000 rows, against 20,000", seconds(100_000), seconds(20_000))


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (busy, earlier, table, actions)}
    parser = parser_for(__doc__)
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--checkout", type=Path, default=ROOT)
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:own], argparse.Namespace(args=sys.argv[own + 1 :]))
    for name in options.names:
        benchmarks[name](options)
