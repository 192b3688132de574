"""How often the intervals of gains, pairs, groups and bad cases hold, on a problem with exact values.

python -m scripts.benchmarks.details [--logs 200] [--episodes 2000] [--steps 2]
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy.optimize import brentq
from scipy.stats import norm

import lit_ope
from scripts.benchmarks.common import parser_for

EFFECTS = {"a": 1.0, "b": -1.0, "c": 0.0}  # of acting, by ward. The wards are equally common.
# Each policy's chance of acting, by ward. The last two are worth exactly what the logging policy is.
CHANCES = {"logger": (0.5, 0.5, 0.5), "targeted": (0.8, 0.2, 0.5), "eager": (0.7, 0.7, 0.7), "shy": (0.3, 0.3, 0.5)}


def make_log(episodes: int, steps: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    ward, action = np.repeat(rng.choice(list(EFFECTS), episodes), steps), rng.integers(2, size=episodes * steps)
    reward = action * pd.Series(ward).map(EFFECTS) + rng.normal(size=len(ward))
    columns = {"obs_ward": ward, "action": action, "reward": reward, "propensity": 0.5}
    return pd.DataFrame({"episode": np.arange(len(ward)) // steps, **columns})


def policy(name: str) -> Callable[[torch.Tensor], torch.distributions.Distribution]:
    return lambda wards: torch.distributions.Bernoulli(wards @ torch.tensor(CHANCES[name]))


def exact_values(name: str, steps: int) -> np.ndarray:
    return steps * np.array(CHANCES[name]) * list(EFFECTS.values())


def exact_tail(name: str, steps: int) -> tuple[float, float]:
    """A return is a mixture of normals, with one for each ward and each sequence of actions."""
    parts = [
        (np.prod([chance if acted else 1 - chance for acted in actions]) / 3, effect * sum(actions))
        for chance, effect in zip(CHANCES[name], EFFECTS.values(), strict=True)
        for actions in product((0, 1), repeat=steps)
    ]
    (shares, means), spread = np.array(parts).T, steps**0.5
    edge = brentq(lambda x: shares @ norm.cdf(x, means, spread) - 0.1, -50, 50)
    return edge, shares @ (means * norm.cdf(edge, means, spread) - spread * norm.pdf((edge - means) / spread)) / 0.1


def rates(logs: int, episodes: int, steps: int, estimators: str | None = "pdwis") -> dict[str, float]:
    """The share of each kind of interval that holds, and the share of logs with any false verdict of each kind."""
    seen, policies = defaultdict(list), {name: policy(name) for name in CHANCES if name != "logger"}
    values, tails = ({name: exact(name, steps) for name in CHANCES} for exact in (exact_values, exact_tail))
    for seed in range(logs):
        options = {"gamma": 1, "by": "ward", "estimators": estimators, "seed": seed, "progress": False}
        results, cases = lit_ope.evaluate(make_log(episodes, steps, seed), policies, **options).results, []
        for name, found in results["policies"].items():
            gains = values[name] - values["logger"]
            cases.append(("gains", found["gain"], gains.mean(), found["verdict"]))
            groups = found["groups"]["ward"]
            cases += [
                ("groups", groups[w]["gain"], gain, groups[w]["verdict"])
                for w, gain in zip(EFFECTS, gains, strict=True)
            ]
            cases += [
                (key, found["risk"][key], x, None)
                for key, x in zip(("quantile_10", "cvar_10"), tails[name], strict=True)
            ]
        cases += [("pairs", p, np.mean(values[p["a"]] - values[p["b"]]), p["verdict"]) for p in results["comparisons"]]
        false = defaultdict(bool)
        for kind, figure, truth, verdict in cases:
            seen[kind].append(figure["interval"][0] - 1e-9 <= truth <= figure["interval"][1] + 1e-9)
            if verdict:
                false[kind] |= (verdict == "better" and truth < 1e-9) or (verdict == "worse" and truth > -1e-9)
        for kind, any_false in false.items():
            seen[f"false verdicts among {kind}"].append(any_false)
    return {kind: float(np.mean(marks)) for kind, marks in seen.items()}


if __name__ == "__main__":
    parser = parser_for(__doc__)
    for option, default in (("logs", 200), ("episodes", 2000), ("steps", 2)):
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--estimators", help="default: the ladder")
    for kind, rate in rates(**vars(parser.parse_args())).items():
        print(f"{kind}: {rate:.1%}")
