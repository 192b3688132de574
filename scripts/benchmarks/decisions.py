"""`fit --config from_log` on problems with exact values. Run it as `python -m scripts.benchmarks.decisions`.

limits offers dosing building --seeds 100 120 [--policy tree]   the share of the best gain within a limit
null offers dosing building --seeds 100 115                     how often a gain is claimed where there is none
"""

import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

import lit_ope
from lit_ope.training.run_folder import RunFolder
from scripts.benchmarks.common import ROOT, parser_for
from scripts.benchmarks.problems.costs import PROBLEMS, CostProblem

NULL_STEPS = 3000


def improve(log: pd.DataFrame, columns: str, folder: Path, **options: Any) -> Path:
    """As `fit --config from_log` does."""
    config = yaml.safe_load((ROOT / "configs/from_log.yaml").read_bytes())
    log.to_parquet(folder / "log.parquet")
    return lit_ope.fit(
        lit_ope.DPEDecisionTransformer(**config["model"]["init_args"]),
        lit_ope.TrajectoryDataModule(folder / "log.parquet", columns=columns, batch_size=config["data"]["batch_size"]),
        folder / "run",
        trainer=config["trainer"] | {"enable_progress_bar": False},
        wandb=lit_ope.WandbOptions(mode="disabled"),
        improve=lit_ope.ImproveOptions(**config["improve"] | options),
    )


def chosen(problem: CostProblem, policy: object) -> np.ndarray:
    """[S, A]: what a policy without memory does in each state."""
    if not lit_ope.load_policy(policy).markov:
        raise SystemExit("The policy has memory, so its exact value is not known.")
    return lit_ope.predict(policy, problem.states)["action"].to_numpy()[:, None] == np.array(problem.actions)


def within_limit(problem: CostProblem, seed: int, folder: Path, policy: str) -> dict[str, Any]:
    """A policy that was not kept gains nothing."""
    log, spent, began = problem.log(seed), problem.outcomes[1], time.process_time()
    run = improve(log, problem.columns, folder, policy=policy, limits={spent: problem.limit})
    seconds, is_kept = time.process_time() - began, RunFolder(run).record["improvement"]["improved"]
    found, *_ = lit_ope.Report.load(run / "evaluation").results["policies"].values()
    actions, logged = chosen(problem, f"{run}@candidate"), problem.totals(problem.logger)[0]
    reward, total = problem.totals(actions)
    share = (reward - logged) / (problem.best_value() - logged)
    lower, upper = found["interval"]
    return {
        "kept": is_kept,
        "share": share * is_kept,
        "candidate_share": share,
        "spent": total,
        "falsely_met": found["outcomes"][spent]["limit"] == "met" and total > problem.limit,
        "value_missed": not (lower or -np.inf) <= reward <= (upper or np.inf),
        "ineligible": int(actions[problem.logger == 0].sum()),
        "seconds": seconds,
    }


def without_gain(problem: CostProblem, seed: int, folder: Path, policy: str) -> dict[str, Any]:
    problem = replace(problem.without_gain(), episodes=NULL_STEPS // problem.horizon)
    run = improve(problem.log(seed), problem.columns, folder, policy=policy)
    return {"falsely_better": RunFolder(run).record["improvement"]["improved"]}


def main() -> None:
    trials = {"limits": within_limit, "null": without_gain}
    parser = parser_for(__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("problems", nargs="+", choices=PROBLEMS)
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 120], metavar=("FIRST", "STOP"))
    parser.add_argument("--policy", default="auto")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.problems:
        problem, rows = PROBLEMS[name](), []
        for seed in range(*options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(trials[options.trial](problem, seed, Path(folder), options.policy))
            print(name, seed, *(f"{key}={value:.3g}" for key, value in rows[-1].items()), flush=True)
        print(pd.DataFrame(rows).astype(float).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
