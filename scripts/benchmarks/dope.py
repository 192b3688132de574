"""Every estimator on the 11 DOPE policies of a task, against their true values, with d3rlpy's FQE as the peer.

    python -m scripts.benchmarks.dope --policies dope --out bench hopper_medium_replay.hdf5 hopper_medium.hdf5

`--policies` holds TASK_0.npz to TASK_10.npz and true_values.json. A file's name starts with its task.
"""

import json
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

import lit_ope
from lit_ope.core.files import write_json
from lit_ope.data.d3rlpy_training import to_d3rlpy
from scripts.benchmarks.common import parser_for

GAMMA, HORIZON, POLICIES = 0.995, 1000, 11
SLACK = 0.02  # of the true range: an interval that misses by less is not counted


def d3rlpy_fqe(log: lit_ope.Episodes, dataset: Any, policy: Path, steps: int, width: int = 96) -> float:
    """d3rlpy's FQE with our network size, batch and updates. Its target is refreshed as fast as ours."""
    import d3rlpy

    algorithm = d3rlpy.algos.SACConfig().create()
    algorithm.build_with_dataset(dataset)
    actor, weights = algorithm.impl.modules.policy, np.load(policy)
    layers = [module for module in actor.modules() if isinstance(module, torch.nn.Linear)]
    for layer, name in zip(layers, ("fc0", "fc1", "last_fc", "last_fc_log_std"), strict=True):
        layer.load_state_dict({part: torch.from_numpy(weights[f"{name}/{part}"]) for part in ("weight", "bias")})
    # Its FQE would hand scaled observations to the policy, so they stay raw.
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    fqe = d3rlpy.ope.FQE(
        algorithm,
        d3rlpy.ope.FQEConfig(
            learning_rate=1e-3, encoder_factory=encoder, batch_size=256, gamma=GAMMA, target_update_interval=4
        ),
    )
    fqe.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    starts = log.features[log.offsets[:-1]]
    return float(fqe.predict_value(starts, algorithm.predict(starts)).mean())


def row(name: str, found: list[dict[str, Any]], truth: np.ndarray) -> str:
    values = np.array([each["value"] for each in found], float)
    known, span = np.isfinite(values), np.ptp(truth)
    if not known.any():
        return f"| {name} | | | | 0 | |"
    lower, upper = np.array([each.get("interval", [None, None]) for each in found], float).T
    bounded = np.isfinite(lower) | np.isfinite(upper)
    missed = (truth < lower - SLACK * span) | (truth > upper + SLACK * span)
    error = np.abs(values - truth)[known].mean() / span
    rank = (
        f"{spearmanr(values[known], truth[known]).statistic:.2f}" if known.sum() > 2 and np.ptp(values[known]) else ""
    )
    regret = (truth.max() - truth[np.nanargmax(values)]) / span
    return f"| {name} | {error:.3g} | {rank} | {regret:.2f} | {bounded.sum()} | {missed.sum()} |"


def print_dataset(name: str, results: dict[str, Any], truth: np.ndarray, peer: list[float] | None) -> None:
    found, logs = list(results["policies"].values()), results["behavior"]["value"]
    print(f"\n{name}: {results['data']['steps']:,} steps, worth {logs:.0f}; true range {np.ptp(truth):.0f}\n")
    print("| estimator | error / range | Spearman | regret@1 / range | intervals given | missed |\n|" + " --- |" * 6)
    print(row("headline", found, truth))
    for estimator in dict.fromkeys(name for each in found for name in each["estimates"]):
        print(row(estimator, [each["estimates"].get(estimator, {"value": None}) for each in found], truth))
    if peer:
        print(row("d3rlpy FQE", [{"value": value} for value in peer], truth))
    verdicts, right = np.array([each["verdict"] for each in found]), np.where(truth > logs, "better", "worse")
    undecided = verdicts == "cannot_tell"
    wrong = (verdicts != right) & ~undecided
    print(f"\nVerdicts: {np.sum(verdicts == right)} right, {wrong.sum()} wrong, {undecided.sum()} cannot tell")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--policies", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer_steps", type=int, default=4000, help="updates of d3rlpy's FQE; 0 leaves it out")
    options = parser.parse_args()
    true_values = json.loads((options.policies / "true_values.json").read_text())
    for file in options.files:
        names = [f"{file.stem.split('_')[0]}_{index}" for index in range(POLICIES)]
        policies, folder = (
            {name: options.policies / f"{name}.npz" for name in names},
            options.out / f"{file.stem}-{options.seed}",
        )
        if not (folder / "results.json").exists():
            began = time.perf_counter()
            lit_ope.evaluate(file, policies, gamma=GAMMA, horizon=HORIZON, seed=options.seed, out=folder)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"{file.name}: {time.perf_counter() - began:.0f} s, peak memory so far {peak:.1f} GB")
        peer_file = folder / f"d3rlpy-{options.peer_steps}.json"
        if options.peer_steps and not peer_file.exists():
            import d3rlpy

            d3rlpy.seed(options.seed)
            dataset = to_d3rlpy(log := lit_ope.load_episodes(file))
            write_json(
                peer_file, [d3rlpy_fqe(log, dataset, policy, options.peer_steps) for policy in policies.values()]
            )
        truth = np.array([true_values[name][str(GAMMA)][0] for name in names])
        peer = json.loads(peer_file.read_text()) if peer_file.exists() else None
        print_dataset(file.stem, json.loads((folder / "results.json").read_text()), truth, peer)


if __name__ == "__main__":
    main()
