"""The diffusion paper's Table 1 on Pendulum. Finished parts are kept in --out, so the same command resumes.

The policy is trained by d3rlpy's CQL on 500 logged episodes. Its true value comes from 8,000 episodes of 128 steps.
Each repeat estimates it from 10. Values are mean rewards a step, undiscounted.
"""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

import lit_ope
from lit_ope.core.policy import MarkovPolicy, Policy
from lit_ope.data.d3rlpy_training import action_scaler, fit_d3rlpy
from lit_ope.envs.pendulum import ENV_ID, pendulum_episodes, swing_up_torque
from lit_ope.envs.rollout import run_episodes
from lit_ope.envs.tasks import env_spaces
from lit_ope.functional.monte_carlo import augmented_mean, plain_mean
from lit_ope.training.trainers import fit_alone
from scripts.benchmarks.common import kept, parser_for

HORIZON, REAL_EPISODES, TRUTH_EPISODES, POOL = 128, 10, 8000, 2000
SYNTHETIC = (100, 500, 1000)
PAPER = {"REAL": (0.527, 0.629), "SYN 100": (0.557, 0.435), "SYN 500": (0.577, 0.448), "SYN 1000": (0.562, 0.469)}
TRUTH_SEED, SCORE_SEED, FIRST_REPEAT_SEED = 1, 2, 1000


def cql_policy(path: Path) -> Policy:
    if not path.exists():
        import d3rlpy

        encoder = d3rlpy.models.VectorEncoderFactory([64, 64])
        config = d3rlpy.algos.CQLConfig(
            actor_encoder_factory=encoder,
            critic_encoder_factory=encoder,
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
            action_scaler=action_scaler(env_spaces(ENV_ID)),
            batch_size=128,
            gamma=0.98,
            tau=0.02,
            actor_learning_rate=1e-3,
            critic_learning_rate=1e-3,
            temp_learning_rate=1e-3,
            alpha_learning_rate=0.0,
            initial_temperature=0.2,
            conservative_weight=0.5,
            n_action_samples=4,
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        fit_d3rlpy(config, pendulum_episodes(500), steps=12_000, seed=0).save(str(path.with_suffix(".partial")))
        path.with_suffix(".partial").replace(path)
    return lit_ope.load_policy(path)


def true_value(policy: Policy) -> dict[str, float]:
    groups = np.array_split(np.arange(TRUTH_EPISODES), 16)
    returns = np.concatenate(
        [run_episodes(policy, ENV_ID, group.tolist(), TRUTH_SEED, HORIZON).returns() for group in groups]
    )
    score = plain_mean(run_episodes(policy, ENV_ID, range(1000), SCORE_SEED).returns())
    return {
        "value": returns.mean() / HORIZON,
        "error": returns.std() / HORIZON / np.sqrt(TRUTH_EPISODES),
        "return": score.value,
        "return_error": (score.upper - score.lower) / 2,
    }


def one_repeat(policy: Policy, seed: int, steps: int) -> dict[str, list[float]]:
    """Each estimator's value, lower end and upper end."""
    log = run_episodes(policy, ENV_ID, range(REAL_EPISODES), seed, HORIZON)
    mean, model = plain_mean(log.returns()), lit_ope.RewardDDPM(batch_size=64)
    data, model.seed = lit_ope.TrajectoryDataModule(log, seed=seed), seed
    fit_alone(model, data, steps, "diffusion", enable_progress_bar=False)
    real = [half.returns() for half in model.halves(data)]
    generated = [model.generate(half, max(SYNTHETIC)).returns() for half in (0, 1)]
    found = {"REAL": [mean.value, mean.lower, mean.upper]}
    for count in SYNTHETIC:
        found[f"SYN {count}"] = [
            augmented_mean(real, [returns[:count] for returns in generated]),
            mean.lower,
            mean.upper,
        ]

    starts = run_episodes(policy, ENV_ID, range(REAL_EPISODES, REAL_EPISODES + POOL), seed, horizon=1).features
    options = {"on_policy": True, "starts": starts, "estimators": "assisted", "seed": seed, "progress": False}
    assisted = lit_ope.evaluate(log, {"cql": policy}, gamma=1.0, **options).results["policies"]["cql"]["estimates"][
        "assisted"
    ]
    found["assisted"] = [assisted["value"], *assisted["interval"]]
    return {name: [figure and figure / HORIZON for figure in figures] for name, figures in found.items()}


def ratio(ours: np.ndarray, real: np.ndarray, statistic: np.ufunc) -> str:
    """statistic(ours) / statistic(real), with a paired bootstrap interval over the repeats."""

    def quotient(top: np.ndarray, bottom: np.ndarray, axis: int = -1) -> np.ndarray:
        return statistic(top, axis=axis) / statistic(bottom, axis=axis)

    low, high = bootstrap((ours, real), quotient, paired=True, method="percentile", rng=0).confidence_interval
    return f"{quotient(ours, real):.2f} ({low:.2f} to {high:.2f})"


def print_table(truth: dict[str, float], repeats: list[dict[str, list[float]]]) -> None:
    print(f"\nThe policy's return over 200 steps: {truth['return']:.1f} ± {truth['return_error']:.1f}")
    print(f"True value: {truth['value']:.4f} (standard error {truth['error']:.4f}). {len(repeats)} repeats.\n")
    found = {name: np.array([repeat[name] for repeat in repeats], float).T for name in repeats[0]}
    errors = {name: values[0] - truth["value"] for name, values in found.items()}
    rows: dict[str, list[str]] = {}
    for name, (_, lower, upper) in found.items():
        error, spread = PAPER.get(name, (None, None))
        held = (lower <= truth["value"]) & (truth["value"] <= upper)
        cells = {
            "mean absolute error": f"{np.abs(errors[name]).mean():.3f}",
            "spread (standard deviation)": f"{errors[name].std(ddof=1):.3f}",
            "error over REAL's": ratio(np.abs(errors[name]), np.abs(errors["REAL"]), np.mean),
            "spread over REAL's": ratio(errors[name], errors["REAL"], np.std),
            "intervals that hold the truth": f"{held.sum()} of {len(repeats)}",
            "median interval width": f"{np.nanmedian(upper - lower):.3f}",
            "paper: error (spread)": f"{error} ({spread})" if error else "",
            "paper: over REAL's": f"{error / PAPER['REAL'][0]:.2f} ({spread / PAPER['REAL'][1]:.2f})" if error else "",
        }
        for label, cell in cells.items():
            rows.setdefault(label, []).append(cell)
    print(f"| | {' | '.join(found)} |\n|{' --- |' * (len(found) + 1)}")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(row)} |")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--first_seed", type=int, default=FIRST_REPEAT_SEED)
    parser.add_argument("--steps", type=int, default=600, help="updates of each diffusion model")
    parser.add_argument("--swing_up", action="store_true", help="value the deterministic swing-up controller, not CQL")
    options = parser.parse_args()
    policy = MarkovPolicy(swing_up_torque) if options.swing_up else cql_policy(options.out / "cql.d3")
    truth, repeats = kept(options.out / "truth.json", partial(true_value, policy)), []
    for seed in range(options.first_seed, options.first_seed + options.repeats):
        path = options.out / f"repeat-{seed}-{options.steps}.json"
        repeats.append(kept(path, partial(one_repeat, policy, seed, options.steps)))
        print(f"repeat {len(repeats)} of {options.repeats}", flush=True)
    print_table(truth, repeats)


if __name__ == "__main__":
    main()
