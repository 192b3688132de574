"""The DPE paper's Theorem 1 by simulation: fitting the behaviour policy and a baseline lowers the gradient's variance.

States follow s' = (s + a) / 2 + noise, the reward is 3 - (a - s)^2, and both policies draw a ~ N(gain * s, 1).
"""

import numpy as np
from scipy.stats import bootstrap, norm

from lit_ope.functional.policy_gradient import per_episode_gradient, per_step_gradient, returns_to_go
from scripts.benchmarks.common import parser_for

HORIZON, BEHAVIOR_GAIN, TARGET_GAIN = 3, 0.3, 0.5
EQUATIONS = {"equation 1": per_episode_gradient, "equation 2": per_step_gradient}
SETTINGS = ("true behaviour policy", "fitted behaviour policy", "fitted behaviour policy and baseline")


def gradient_estimates(episodes: int, rng: np.random.Generator) -> np.ndarray:
    """[equations, settings], from one log."""
    states, actions = np.empty((2, episodes, HORIZON))
    state = rng.uniform(-1, 1, episodes)
    for step in range(HORIZON):
        states[:, step], actions[:, step] = state, BEHAVIOR_GAIN * state + rng.normal(size=episodes)
        state = (state + actions[:, step]) / 2 + 0.1 * rng.normal(size=episodes)
    rewards, scores = 3 - (actions - states) ** 2, ((actions - TARGET_GAIN * states) * states)[..., None]

    target, gain = norm.logpdf(actions, TARGET_GAIN * states), (actions * states).sum() / (states**2).sum()
    true = target - norm.logpdf(actions, BEHAVIOR_GAIN * states)
    fitted = target - norm.logpdf(actions, gain * states, np.sqrt(np.mean((actions - gain * states) ** 2)))
    # Least squares on 1 and s^2 at each step. The paper squares the importance weights, as polyfit does with `w`.
    weights, to_go = np.exp(fitted.cumsum(axis=1)), returns_to_go(rewards)
    lines = [np.polyfit(states[:, t] ** 2, to_go[:, t], 1, w=weights[:, t]) for t in range(HORIZON)]
    baselines = np.column_stack([np.polyval(line, states[:, t] ** 2) for t, line in enumerate(lines)])
    settings = (true, 0 * baselines), (fitted, 0 * baselines), (fitted, baselines)
    return np.array(
        [[gradient(ratios, scores, rewards, b)[0] for ratios, b in settings] for gradient in EQUATIONS.values()]
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    found = np.stack([gradient_estimates(options.episodes, rng) for _ in range(options.repeats)], axis=-1)
    print("| estimator | with | mean | variance | over the first row's (95% interval) |\n|" + " --- |" * 5)
    for equation, rows in zip(EQUATIONS, found, strict=True):
        for setting, row in zip(SETTINGS, rows, strict=True):
            quotient = bootstrap(
                (row, rows[0]),
                lambda a, b, axis: a.var(axis) / b.var(axis),
                paired=True,
                n_resamples=2000,
                method="percentile",
                rng=0,
            )
            low, high = quotient.confidence_interval
            ratio = f"{row.var() / rows[0].var():.2f} ({low:.2f} to {high:.2f})"
            print(f"| {equation} | {setting} | {row.mean():.3f} | {row.var():.4f} | {ratio} |")


if __name__ == "__main__":
    main()
