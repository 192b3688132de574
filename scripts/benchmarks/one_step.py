"""One decision: `fit --config from_log` beside its peers. Run it as `python -m scripts.benchmarks.one_step`.

    offers                the exact gain, as a share of the best, beside EconML (pip install econml)
    digits                accuracy on new images, from a bandit log of scikit-learn's digits
    hillstrom --file CSV  the rate of visits on held-out customers of Hillstrom's e-mail trial

Times are CPU seconds. lit_ope's include its gate and its report, and the peers' only their fit.
"""

import logging
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor

import lit_ope
from scripts.benchmarks.common import parser_for
from scripts.benchmarks.decisions import improve
from scripts.benchmarks.problems.costs import offers

Rule = Callable[[pd.DataFrame], np.ndarray]


class Trial(NamedTuple):
    """`log` has `action`, `reward` and `propensity` beside the `new` rows' columns. `score` takes their actions."""

    log: pd.DataFrame
    new: pd.DataFrame
    score: Callable[[np.ndarray], float]


def offers_trial(seed: int, _: Path) -> Trial:
    """Without limit or eligibility, which the peers lack: only adults, and revenue less cost."""
    problem = offers()
    adults, log = (problem.states.age >= 21).to_numpy(), problem.log(seed).query("age >= 21")
    profits = (problem.means[0] - problem.means[1])[adults]
    logged = (profits * problem.logger[adults]).sum(axis=1).mean()

    def score(actions: np.ndarray) -> float:
        earned = profits[actions[:, None] == np.array(problem.actions)].mean()
        return (earned - logged) / (profits.max(axis=1).mean() - logged)

    return Trial(log.assign(reward=log.revenue - log.cost), problem.states[adults].drop(columns="offers"), score)


def digits_trial(seed: int, _: Path) -> Trial:
    """Each of 1,200 images is shown once, with a random guess."""
    rng, (images, labels) = np.random.default_rng(seed), load_digits(return_X_y=True, as_frame=True)
    shown, new = np.split(rng.permutation(len(images)), [1200])
    guesses = rng.integers(10, size=len(shown))
    log = images.iloc[shown].assign(action=guesses, reward=1.0 * (guesses == labels[shown]), propensity=0.1)
    return Trial(log, images.iloc[new], lambda actions: np.mean(actions == labels[new]))


def hillstrom_trial(seed: int, file: Path) -> Trial:
    table = pd.read_csv(file).rename(columns={"segment": "action", "visit": "reward"}).sample(frac=1, random_state=seed)
    log, new = table[::2].assign(propensity=1 / 3), table[1::2]
    features = new.drop(columns=["action", "reward", "conversion", "spend"])
    return Trial(log, features, lambda actions: new.reward[new.action == actions].mean())


def ours(trial: Trial, folder: Path, policy: str) -> Rule:
    log = trial.log[[*trial.new, "action", "reward", "propensity"]]
    run = improve(log, f"obs={'+'.join(trial.new)}", folder, policy=policy)
    return lambda rows: lit_ope.predict(run, rows).action.to_numpy()


def numbers(rows: pd.DataFrame, trial: Trial) -> np.ndarray:
    return pd.get_dummies(rows[list(trial.new)]).to_numpy(float)


def boosted_trees(trial: Trial, _: Path) -> Rule:
    arms, features = np.unique(trial.log.action), numbers(trial.log, trial)
    fits = [
        HistGradientBoostingRegressor(random_state=0).fit(features[rows], trial.log.reward[rows])
        for rows in (trial.log.action.to_numpy() == arm for arm in arms)
    ]
    return lambda rows: arms[np.argmax([fit.predict(numbers(rows, trial)) for fit in fits], axis=0)]


def econml(trial: Trial, _: Path, name: str, **settings: Any) -> Rule:
    import econml.policy

    arms, taken = np.unique(trial.log.action, return_inverse=True)
    learner = getattr(econml.policy, name)(random_state=0, **settings)
    learner.fit(trial.log.reward.to_numpy(), taken, X=numbers(trial.log, trial))
    return lambda rows: arms[learner.predict(numbers(rows, trial))]


def main() -> None:
    trials = {"offers": offers_trial, "digits": digits_trial, "hillstrom": hillstrom_trial}
    parser = parser_for(__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--file", type=Path)
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 105], metavar=("FIRST", "STOP"))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    methods: dict[str, Any] = {"network": partial(ours, policy="auto"), "boosted trees": boosted_trees}
    if options.trial == "offers" and find_spec("econml"):
        methods["tree"] = partial(ours, policy="tree")
        methods["DRPolicyForest"] = partial(econml, name="DRPolicyForest", n_jobs=1)
        methods["DRPolicyTree"] = partial(econml, name="DRPolicyTree", max_depth=3)
    rows = []
    for seed in range(*options.seeds):
        trial = trials[options.trial](seed, options.file)
        for name, method in methods.items():
            with tempfile.TemporaryDirectory() as folder:
                began = time.process_time()
                rule = method(trial, Path(folder))
                seconds = time.process_time() - began
                rows.append({"method": name, "score": trial.score(rule(trial.new)), "seconds": seconds})
            print(seed, rows[-1], flush=True)
    print(pd.DataFrame(rows).groupby("method", sort=False).agg(["mean", "sem"]).round(4))


if __name__ == "__main__":
    main()
