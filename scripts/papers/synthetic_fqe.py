"""The diffusion paper's Algorithm 1 with FQE: do generated transitions help to value a policy on Pendulum?"""

from pathlib import Path

import numpy as np

import lit_ope
from lit_ope.envs.pendulum import ENV_ID, pendulum_episodes
from lit_ope.envs.rollout import run_episodes
from lit_ope.functional.intervals import t_interval
from scripts.benchmarks.common import parser_for

GAMMA, HORIZON = 0.95, 64


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--policy", type=Path, required=True, help="the cql.d3 that diffusion_table.py saved")
    parser.add_argument("--episodes", type=int, default=60)
    parser.add_argument("--synthetic", type=int, default=100)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    options = parser.parse_args()
    policy = lit_ope.load_policy(options.policy)
    truth = run_episodes(policy, ENV_ID, range(2000), 0, HORIZON).returns(GAMMA).mean()

    def error(seed: int, synthetic: int) -> float:
        log = pendulum_episodes(options.episodes, seed).head(HORIZON)
        settings = {"estimators": "fqe", "fqe_synthetic": synthetic, "seed": seed, "progress": False}
        found = lit_ope.evaluate(log, {"cql": policy}, gamma=GAMMA, **settings).results["policies"]["cql"]
        return abs(found["estimates"]["fqe"]["value"] - truth)

    real, mixed = (np.array([error(seed, count) for seed in options.seeds]) for count in (0, options.synthetic))
    lower, upper = t_interval(mixed - real)
    print(f"The true value is {truth:.1f}. Absolute errors: real {real.round(1)}, with synthetic {mixed.round(1)}")
    print(f"Means: {real.mean():.1f} and {mixed.mean():.1f}; paired difference {lower:+.1f} to {upper:+.1f}")


if __name__ == "__main__":
    main()
