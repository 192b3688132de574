"""How often each supported interval holds the exact value of a tabular MDP."""

from collections import defaultdict

import numpy as np

import lit_ope
from scripts.benchmarks.common import empty_cache, parser_for
from tests import tabular


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--episodes", type=int, default=400)
    parser.add_argument("--first_seed", type=int, default=1000)
    parser.add_argument("--estimators", default="is,pdis,wis,pdwis,dpe,dr,wdr,mis,fqe,model")
    parser.add_argument("--model_steps", type=int)
    parser.add_argument("--fqe_steps", type=int)
    options = parser.parse_args()
    settings = {name: vars(options)[name] for name in ("estimators", "model_steps", "fqe_steps")}
    truth, rows = tabular.exact_value(tabular.GOOD), defaultdict(list)
    with empty_cache():
        for seed in range(options.first_seed, options.first_seed + options.repeats):
            log, policies = tabular.sample_log(options.episodes, seed), {"good": tabular.as_policy(tabular.GOOD)}
            report = lit_ope.evaluate(log, policies, gamma=tabular.GAMMA, seed=seed, progress=False, **settings)
            for name, found in report.results["policies"]["good"]["estimates"].items():
                if found["supported"]:
                    rows[name].append([found["value"], *found["interval"]])
    print(
        f"The exact value is {truth:.3f}.\n\n| estimator | supported | held | root mean squared error | median width |"
    )
    print("|" + " --- |" * 5)
    for name, found in rows.items():
        value, lower, upper = np.array(found, float).T
        held, error = np.sum(~((truth < lower) | (truth > upper))), np.sqrt(np.mean((value - truth) ** 2))
        print(
            f"| {name} | {len(value)} of {options.repeats} | {held} | {error:.3f} | {np.nanmedian(upper - lower):.2f} |"
        )


if __name__ == "__main__":
    main()
