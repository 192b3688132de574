"""The improvement stage on D4RL-style logs, through the command line, and d3rlpy's learners given 15 minutes.

    python -m scripts.benchmarks.improve hopper_medium_replay.hdf5 ... --out bench --seeds 1 2 3
    python -m scripts.benchmarks.improve hopper_medium_replay.hdf5 --out bench --methods iql td3plusbc

A file's name starts with its task. Other options go to `fit`. What has finished in --out is not run again.
Times are CPU seconds. Set OMP_NUM_THREADS=1, or they count the time that threads spend waiting for each other.
"""

import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import lit_ope
from lit_ope.data.d3rlpy_training import action_scaler, to_d3rlpy
from lit_ope.envs.rollout import run_episodes
from lit_ope.envs.tasks import normalized_score
from scripts.benchmarks.common import command_cost, empty_cache, kept, parser_for

ENV_IDS = {"hopper": "Hopper-v5", "walker2d": "Walker2d-v5", "halfcheetah": "HalfCheetah-v5"}
PEERS = {"iql": "IQLConfig", "td3plusbc": "TD3PlusBCConfig"}


def improved(file: Path, seed: int, folder: Path, extra: list[str]) -> dict[str, Any]:
    configs = [f"--config={name}" for name in (f"dpe_{file.stem.split('_')[0]}", "quick", "improve")]
    configs.append("--improve.policy=auto")
    options = [f"--data.source={file}", f"--seed_everything={seed}", f"--run_dir={folder}", "--wandb.mode=disabled"]
    with empty_cache():
        cost = command_cost(["fit", *configs, *options, *extra])
    (name, found), *_ = lit_ope.Report.load(folder / "evaluation").results["policies"].items()
    metrics = lit_ope.test(folder, estimate=False, rollouts={"episodes": 50}).metrics
    if name == "candidate":  # the estimate is of the policy that was not kept
        unproven = lit_ope.test(f"{folder}@candidate", estimate=False, rollouts={"episodes": 50}).metrics
    return {
        "candidate_return": unproven["test/return"] if name == "candidate" else None,
        "score": metrics["test/normalized_score"],
        "return": metrics["test/return"],
        "logs": metrics["data/mean_return"],
        **{key: found[key] for key in ("value", "interval", "verdict")},
        "cpu_seconds": cost.cpu_seconds,
        "gigabytes": cost.megabytes / 2**10,
    }


def peer(name: str, file: Path, seed: int, seconds: float) -> dict[str, Any]:
    """d3rlpy's defaults with standardised observations. Its score is taken after each fifth of the time."""
    import d3rlpy

    d3rlpy.seed(seed)
    data = lit_ope.TrajectoryDataModule(file, env_id=(env_id := ENV_IDS[file.stem.split("_")[0]]))
    scalers = {
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
        "action_scaler": action_scaler(data.spaces),
    }
    if name == "iql":  # as in d3rlpy's reproduction of the IQL paper
        scalers["reward_scaler"] = d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
    algorithm, quiet = getattr(d3rlpy.algos, PEERS[name])(**scalers).create(), d3rlpy.logging.NoopAdapterFactory()
    epochs = algorithm.fitter(to_d3rlpy(data.log), 10**9, 500, logger_adapter=quiet, show_progress=False)
    scores, spent = [], 0.0
    for fifth in range(1, 6):
        began = time.process_time()
        while spent + time.process_time() - began < seconds * fifth / 5:
            next(epochs)
        spent += time.process_time() - began
        returns = run_episodes(lit_ope.load_policy(algorithm), env_id, range(25), 0).returns()
        scores.append(normalized_score(env_id, float(returns.mean())))
    return {"score": scores[-1], "scores": scores, "updates": algorithm.grad_step, "cpu_seconds": spent}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--methods", nargs="+", choices=["lit_ope", *PEERS], default=["lit_ope"])
    parser.add_argument("--peer_minutes", type=float, default=15)
    options, for_fit = parser.parse_known_args()
    for file, seed, method in product(options.files, options.seeds, options.methods):
        folder = options.out / f"{file.stem}-{method}-{seed}"
        if method in PEERS:
            measure = partial(peer, method, file, seed, 60 * options.peer_minutes)
        else:
            measure = partial(improved, file, seed, folder, for_fit)
        print(file.stem, method, f"seed {seed}:", kept(folder.with_suffix(".json"), measure), flush=True)


if __name__ == "__main__":
    main()
