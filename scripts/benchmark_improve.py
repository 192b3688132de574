"""The improvement stage on D4RL-style logs, through the command line, and d3rlpy's learners given the same time.

    python scripts/benchmark_improve.py hopper_medium_replay.hdf5 ... --out bench --seeds 1 2 3 [--peers iql td3plusbc]

A file's name starts with its task. What has finished in --out is not run again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import lit_ope
from lit_ope.core.files import write_json
from lit_ope.data.d3rlpy_training import action_scaler, as_d3rlpy_dataset
from lit_ope.envs.rollout import run_episodes
from lit_ope.envs.tasks import normalized_score

ENV_IDS = {"hopper": "Hopper-v5", "walker2d": "Walker2d-v5", "halfcheetah": "HalfCheetah-v5"}
PEERS = {"iql": "IQLConfig", "td3plusbc": "TD3PlusBCConfig"}


def improved(file: Path, seed: int, folder: Path, extra: list[str]) -> dict[str, Any]:
    configs = [f"--config={name}" for name in (f"dpe_{file.stem.split('_')[0]}", "quick", "improve")]
    options = [f"--data.source={file}", f"--seed_everything={seed}", f"--run_dir={folder}", "--wandb.mode=disabled"]
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "lit_ope", "fit", *configs, *options, *extra])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"fit failed on {file}")
    found = lit_ope.Report.load(folder / "evaluation").results["policies"]["policy"]
    metrics = lit_ope.test(folder, estimate=False, rollouts={"episodes": 50}).metrics
    return {
        "score": metrics["test/normalized_score"],
        "return": metrics["test/return"],
        "logs": metrics["data/mean_return"],
        **{key: found[key] for key in ("value", "interval", "verdict")},
        "seconds": seconds,
        "gigabytes": usage.ru_maxrss / 2**20,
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
    epochs = algorithm.fitter(as_d3rlpy_dataset(data.log), 10**9, 500, logger_adapter=quiet, show_progress=False)
    scores, spent = [], 0.0
    for fifth in range(1, 6):
        began = time.perf_counter()
        while spent + time.perf_counter() - began < seconds * fifth / 5:
            next(epochs)
        spent += time.perf_counter() - began
        returns = run_episodes(lit_ope.load_policy(algorithm), env_id, range(25), 0).returns()
        scores.append(normalized_score(env_id, float(returns.mean())))
    return {"score": scores[-1], "scores": scores, "updates": algorithm.grad_step, "seconds": spent}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[])
    options, for_fit = parser.parse_known_args()
    for file in options.files:
        for seed in options.seeds:
            ours: dict[str, Any] = {}
            for method in ("lit_ope", *options.peers):
                folder = options.out / f"{file.stem}-{method}-{seed}"
                if not (path := folder.with_suffix(".json")).exists():
                    write_json(
                        path,
                        peer(method, file, seed, ours["seconds"]) if ours else improved(file, seed, folder, for_fit),
                    )
                found = json.loads(path.read_text())
                ours = ours or found
                print(file.stem, method, f"seed {seed}:", found, flush=True)


if __name__ == "__main__":
    main()
