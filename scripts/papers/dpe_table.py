"""The DPE paper's Table 1, and its ablations. Finished cells are kept, so the same command resumes.

    python -m scripts.papers.dpe_table --out table  # real D4RL, the paper's budget: days on a GPU
    python -m scripts.papers.dpe_table --out table --files data --quick  # data/hopper_medium_replay.hdf5 and so on

A transformer has two scores: its last checkpoint's at the config's target return, and that of RUN@best.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import lit_ope
from lit_ope.cli.config import shipped_configs
from lit_ope.cli.main import main as command
from lit_ope.training.run_folder import RunFolder
from scripts.benchmarks.common import kept, parser_for, with_margin

TRANSFORMERS = {
    "dpe": [],
    "plain": ["--config", "plain_dt"],
    "advantage_only": ["--model.weights=false"],
    "weights_only": ["--model.weighted=loss", "--model.advantage=none"],
    "literal": ["--model.weighted=loss", "--model.lookahead=episode"],
    "cql_behavior": ["--model.behavior=cql"],
    "pdf": ["--model.density=pdf"],
    "cdf_0.1": ["--model.density=cdf", "--model.cdf_offset=0.1"],
    "cdf_0.2": ["--model.density=cdf", "--model.cdf_offset=0.2"],
}
BASELINES = ["rvs", "bc", "cql", "iql", "bear", "uwac"]
METHODS_HELP = (
    f"from {', '.join([*TRANSFORMERS, *BASELINES])}; or a transformer's settings, as in beta=2,advantage=linear"
)


def run_cell(task: str, kind: str, method: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    name = f"{task}-{kind}"
    source = f"{name}-v2" if options.files is None else str(options.files / f"{name.replace('-', '_')}.hdf5")
    if method in BASELINES:
        from scripts.papers.baselines import score_baseline

        config = yaml.safe_load((shipped_configs() / f"dpe_{task}.yaml").read_text())
        steps = options.baseline_steps or (2000 if options.quick else 500_000)
        return score_baseline(method, source, config, steps, options.episodes, seed)
    settings = TRANSFORMERS.get(method, [f"--model.{setting}" for setting in method.split(",")])
    folder = options.out / "runs" / f"{name}-{method}-{seed}"
    args = [
        "fit",
        "--config",
        f"dpe_{task}",
        *["--config", "quick"] * options.quick,
        "--trainer.limit_val_batches=0",
        "--best=true",
        *settings,
    ]
    args += [f"--data.source={source}", "--data.held_out=0.02", f"--seed_everything={seed}", f"--run_dir={folder}"]
    command([*args, f"--wandb.mode={options.wandb}", *[f"--trainer.max_steps={options.steps}"] * bool(options.steps)])
    metrics = lit_ope.test(folder, rollouts={"episodes": options.episodes, "seed": seed}, estimate=False).metrics
    score = metrics["test/normalized_score"]  # it also stands for a run that could choose nothing
    best = {"best": metrics.get("best/test/normalized_score", score), "choice": RunFolder(folder).record["best"]}
    return {"score": score, **best, "action_mse": metrics["test/action_mse"]}


def print_table(scores: dict[tuple[str, str], list[float]], datasets: list[str], methods: list[str]) -> None:
    print(f"\n| dataset | {' | '.join(methods)} |\n|{' --- |' * (len(methods) + 1)}")
    for dataset in datasets:
        print(f"| {dataset} | {' | '.join(with_margin(scores[dataset, method]) for method in methods)} |")
    for method in methods if "plain" in methods else []:
        if method != "plain" and method not in BASELINES:
            gains = {name: np.subtract(scores[name, method], scores[name, "plain"]) for name in datasets}
            gains["mean"] = np.mean(list(gains.values()), axis=0)
            parts = [f"{name} {with_margin(list(gain), '+.1f')}" for name, gain in gains.items()]
            print(f"\n{method} - plain, on paired seeds: {'; '.join(parts)}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--files", type=Path, help="a folder of local files in place of D4RL")
    parser.add_argument("--tasks", nargs="+", default=["halfcheetah", "hopper", "walker2d"])
    parser.add_argument("--kinds", nargs="+", default=["medium", "medium-replay", "medium-expert"])
    parser.add_argument("--methods", nargs="+", default=["dpe", "plain", *BASELINES], help=METHODS_HELP)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--quick", action="store_true", help="use the `quick` overlay")
    parser.add_argument("--steps", type=int, help="updates of a transformer")
    parser.add_argument("--baseline_steps", type=int, help="updates of a baseline")
    parser.add_argument("--episodes", type=int, default=50, help="rollouts for a score")
    parser.add_argument("--wandb", default="disabled", choices=["auto", "offline", "disabled"])
    options = parser.parse_args()
    budget = {name: str(vars(options)[name]) for name in ("files", "quick", "steps", "baseline_steps", "episodes")}

    def measured(task: str, kind: str, method: str, seed: int) -> dict[str, Any]:
        cell = {"dataset": f"{task}-{kind}", "method": method, "seed": seed, "budget": budget}
        return cell | run_cell(task, kind, method, seed, options)

    cells = []
    for seed, task, kind, method in product(options.seeds, options.tasks, options.kinds, options.methods):
        path = options.out / f"{task}-{kind}-{method}-{seed}.json"
        cells.append(kept(path, partial(measured, task, kind, method, seed)))
        if cells[-1]["budget"] != budget:
            parser.error(f"{path} was run with {cells[-1]['budget']}. Give another --out.")
    for key, title in {"score": "The last checkpoint", "best": "RUN@best"}.items():
        scores: dict[tuple[str, str], list[float]] = {}
        for cell in cells:
            scores.setdefault((cell["dataset"], cell["method"]), []).append(cell.get(key, cell["score"]))
        print(f"\n{title}")
        print_table(scores, list(dict.fromkeys(dataset for dataset, _ in scores)), options.methods)
    if chosen := [cell for cell in cells if "best" in cell]:
        gains = [np.mean([c["best"] - c["score"] for c in chosen if c["seed"] == seed]) for seed in options.seeds]
        print(f"\nRUN@best - the last checkpoint, over all runs: {with_margin(gains, '+.1f')}")


if __name__ == "__main__":
    main()
