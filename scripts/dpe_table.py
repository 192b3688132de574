"""The DPE paper's Table 1, and its ablations. Finished cells are kept, so the same command resumes.

    python scripts/dpe_table.py --out table                       # real D4RL, the paper's budget: days on a GPU
    python scripts/dpe_table.py --out table --files data --quick  # data/hopper_medium_replay.hdf5 and so on

Every score is the last checkpoint's, at the config's target return.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np
import yaml

import lit_ope
from lit_ope.cli.config import shipped_configs
from lit_ope.cli.main import main as command
from lit_ope.core.files import write_json
from lit_ope.functional.intervals import t_interval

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


def run_cell(task: str, kind: str, method: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    name = f"{task}-{kind}"
    source = f"{name}-v2" if options.files is None else str(options.files / f"{name.replace('-', '_')}.hdf5")
    if method in BASELINES:
        from baselines import score_baseline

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
        *settings,
    ]
    args += [f"--data.source={source}", "--data.held_out=0.02", f"--seed_everything={seed}", f"--run_dir={folder}"]
    command([*args, f"--wandb.mode={options.wandb}", *[f"--trainer.max_steps={options.steps}"] * bool(options.steps)])
    metrics = lit_ope.test(folder, rollouts={"episodes": options.episodes, "seed": seed}, estimate=False).metrics
    return {"score": metrics["test/normalized_score"], "action_mse": metrics["test/action_mse"]}


def summary(values: list[float], form: str = ".1f") -> str:
    """The mean, and the half-width of its 95% interval over seeds."""
    mean = float(np.mean(values))
    return f"{mean:{form}}" + (f" ± {t_interval(np.array(values))[1] - mean:.1f}" if len(values) > 1 else "")


def print_table(scores: dict[tuple[str, str], list[float]], datasets: list[str], methods: list[str]) -> None:
    print(f"\n| dataset | {' | '.join(methods)} |\n|{' --- |' * (len(methods) + 1)}")
    for dataset in datasets:
        print(f"| {dataset} | {' | '.join(summary(scores[dataset, method]) for method in methods)} |")
    for method in methods if "plain" in methods else []:
        if method != "plain" and method not in BASELINES:
            gains = {name: np.subtract(scores[name, method], scores[name, "plain"]) for name in datasets}
            gains["mean"] = np.mean(list(gains.values()), axis=0)
            parts = [f"{name} {summary(list(gain), '+.1f')}" for name, gain in gains.items()]
            print(f"\n{method} - plain, on paired seeds: {'; '.join(parts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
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

    scores: dict[tuple[str, str], list[float]] = {}
    for seed, task, kind, method in product(options.seeds, options.tasks, options.kinds, options.methods):
        path, dataset = options.out / f"{task}-{kind}-{method}-{seed}.json", f"{task}-{kind}"
        if not path.exists():
            cell = {"dataset": dataset, "method": method, "seed": seed, "budget": budget}
            write_json(path, cell | run_cell(task, kind, method, seed, options))
        if (cell := json.loads(path.read_text()))["budget"] != budget:
            parser.error(f"{path} was run with {cell['budget']}. Give another --out.")
        scores.setdefault((dataset, method), []).append(cell["score"])
    print_table(scores, list(dict.fromkeys(dataset for dataset, _ in scores)), options.methods)


if __name__ == "__main__":
    main()
