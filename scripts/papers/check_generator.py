"""Does RewardDDPM learn? Trains it on 1,000 Pendulum episodes and compares what it generates with fresh real ones."""

import time
from pathlib import Path

import numpy as np
from scipy.stats import wasserstein_distance

import lit_ope
from lit_ope.callbacks import figures
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.training.trainers import fit_alone
from scripts.benchmarks.common import parser_for

EPISODES = 1000


def lag_correlations(rewards: np.ndarray) -> np.ndarray:
    scores = (rewards - rewards.mean(axis=0)) / rewards.std(axis=0)
    return (scores[:, 1:] * scores[:, :-1]).mean(axis=0)


def distances(first: np.ndarray, second: np.ndarray) -> list[float]:
    """Between two samples of rewards [n, H]: of their returns, their means by step and their lag-1 correlations."""
    return [
        wasserstein_distance(first.sum(axis=1), second.sum(axis=1)),
        np.abs(first.mean(axis=0) - second.mean(axis=0)).mean(),
        np.abs(lag_correlations(first) - lag_correlations(second)).mean(),
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the plots")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--preset", default="small")
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    fresh = [pendulum_episodes(EPISODES, seed=1000 + index).rewards.reshape(EPISODES, -1) for index in range(8)]
    print("| sample | Wasserstein distance of returns | gap in means by step | gap in lag-1 correlations | CPU s |")
    between = np.mean([distances(a, b) for index, a in enumerate(fresh) for b in fresh[:index]], axis=0)
    print("| real, against real | {:.1f} | {:.3f} | {:.4f} | |".format(*between))
    for seed in options.seeds:
        model, began = lit_ope.RewardDDPM(options.preset, sampling="ddim"), time.process_time()
        data, model.seed = lit_ope.TrajectoryDataModule(pendulum_episodes(EPISODES, seed)), seed
        fit_alone(model, data, options.steps or model.default_steps, "diffusion", enable_progress_bar=False)
        generated = np.concatenate([model.generate(half, EPISODES // 2).rewards for half in (0, 1)]).reshape(
            EPISODES, -1
        )
        found = np.mean([distances(generated, real) for real in fresh], axis=0)
        print(
            "| generated, seed {} | {:.1f} | {:.3f} | {:.4f} | {:.0f} |".format(
                seed, *found, time.process_time() - began
            )
        )
    options.out.mkdir(parents=True, exist_ok=True)
    figures.reward_sequences(fresh[0], generated).savefig(options.out / "reward_sequences.png", dpi=90)
    figures.return_distributions(fresh[0].sum(axis=1), generated.sum(axis=1)).savefig(
        options.out / "returns.png", dpi=90
    )


if __name__ == "__main__":
    main()
