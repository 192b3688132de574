"""Runs lit_ope and a peer in turn on the same work, and prints how many times faster lit_ope is. Use a quiet machine.

    python -m scripts.benchmarks.speed --data hopper_medium_replay.hdf5 --policies dope --peer_python peers/bin/python

The peers' environment holds scope-rl 0.2.1 and denoising-diffusion-pytorch. d3rlpy is in ours.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.flop_counter import FlopCounterMode

import lit_ope
from lit_ope.data.d3rlpy_training import to_d3rlpy
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.study import Study
from lit_ope.nets.hardware import has_fast_bf16
from lit_ope.nuisance.cache import ModelCache
from lit_ope.nuisance.q_networks import fit_networks
from scripts.benchmarks.common import parser_for
from scripts.benchmarks.dope import GAMMA, HORIZON, POLICIES, d3rlpy_fqe

Pair = tuple[str, Callable[[], float], Callable[[], float]]  # the work, and the seconds that we and the peer take
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
UPDATES, WARM_UP, FQE_UPDATES = 70, 10, 1000
ENV_ID = "NeverFallingHopper-v0"  # so that both policies take the same number of steps


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    began = now()
    work(*args, **kwargs)
    return now() - began


def update_seconds(model: Any, data: lit_ope.TrajectoryDataModule, updates: int = UPDATES, **trainer: Any) -> float:
    """Through `fit`, with its batching and logging."""
    times: list[float] = []
    trainer |= {"max_steps": updates, "callbacks": LambdaCallback(on_train_batch_start=lambda *_: times.append(now()))}
    with tempfile.TemporaryDirectory() as folder:
        lit_ope.fit(
            model,
            data,
            folder,
            trainer=trainer | {"enable_progress_bar": False, "limit_val_batches": 0},
            wandb=lit_ope.WandbOptions(mode="offline"),
        )
    return float(np.diff(times)[min(WARM_UP, updates // 3) :].mean())


class Benchmarks:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    @cached_property
    def data(self) -> lit_ope.TrajectoryDataModule:
        return lit_ope.TrajectoryDataModule(self.options.data, env_id="Hopper-v5")

    @cached_property
    def dataset(self) -> Any:
        return to_d3rlpy(self.data.log)

    def peer(self, *args: object) -> dict[str, Any]:
        command = [self.options.peer_python, Path(__file__).with_name("peers.py"), *map(str, args)]
        return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1])

    def peer_transformer(self) -> Any:
        import d3rlpy

        return d3rlpy.algos.DecisionTransformerConfig(
            batch_size=64,
            context_size=20,
            num_layers=3,
            num_heads=1,
            encoder_factory=d3rlpy.models.VectorEncoderFactory([128], exclude_last_activation=True),
            optim_factory=d3rlpy.optimizers.AdamWFactory(weight_decay=1e-4, clip_grad_norm=0.25),
            compile_graph=DEVICE == "cuda",
        ).create(device=DEVICE == "cuda")

    def update(self) -> Iterator[Pair]:
        import d3rlpy

        def theirs() -> float:
            times: list[float] = []
            quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
            self.peer_transformer().fit(self.dataset, 30, 30, callback=lambda *_: times.append(now()), **quiet)
            return float(np.diff(times)[5:].mean())

        def ours(precision: str) -> float:
            model = lit_ope.DPEDecisionTransformer(behavior_steps=1, compiled=self.options.compiled)
            seconds = update_seconds(model, self.data, precision=precision)
            floor = matrix_floor(model, self.data, precision)
            print(f"  its matrix products at the machine's peak rate: {floor / seconds:.0%} of the update")
            return seconds

        for precision in ["bf16-mixed"] * has_fast_bf16(DEVICE) + ["32-true"]:
            yield f"transformer update, {precision}", partial(ours, precision), theirs

    def rollouts(self) -> Iterator[Pair]:
        import d3rlpy

        hopper = gymnasium.spec("Hopper-v5").entry_point
        gymnasium.register(ENV_ID, hopper, max_episode_steps=150, kwargs={"terminate_when_unhealthy": False})
        model, peer = lit_ope.DPEDecisionTransformer(target_return=3600), self.peer_transformer()
        model.prepare(self.data)
        peer.build_with_dataset(self.dataset)
        model.updates += 1  # an untrained model would be refused
        data = lit_ope.TrajectoryDataModule(self.data.log, env_id=ENV_ID, held_out=0)

        def ours() -> None:
            quiet = {"logger": False, "enable_progress_bar": False, "devices": 1}
            Trainer(callbacks=lit_ope.RolloutCallback(100), **quiet).test(model, datamodule=data, verbose=False)

        theirs = partial(
            d3rlpy.metrics.evaluate_transformer_with_environment,
            peer.as_stateful_wrapper(3600),
            gymnasium.make(ENV_ID),
            100,
        )
        yield "100 Hopper episodes of 150 steps", partial(timed, ours), partial(timed, theirs)

    def fqe(self) -> Iterator[Pair]:
        log, files = self.data.log, [self.options.policies / f"hopper_{index}.npz" for index in range(POLICIES)]

        def ours() -> None:
            study = Study(log, GAMMA, HORIZON)
            following = study.episodes.next_observations()
            candidates = [Candidate(file.stem, lit_ope.load_policy(file), study) for file in files]
            next_actions = [candidate.decisions_at(following).sample(4, 0) for candidate in candidates]
            cache = ModelCache({"enable_progress_bar": False}, 0, enabled=False)
            fit_networks(study.episodes, next_actions, GAMMA, HORIZON, cache, FQE_UPDATES)

        def theirs() -> None:
            for file in files:
                d3rlpy_fqe(log, self.dataset, file, FQE_UPDATES)

        _ = self.dataset
        yield f"FQE of {POLICIES} candidates, {FQE_UPDATES:,} updates", partial(timed, ours), partial(timed, theirs)

    def importance(self) -> Iterator[Pair]:
        rng, count, horizon = np.random.default_rng(0), 10_000, 100
        actions, heads = rng.integers(2, size=count * horizon), rng.uniform(0.46, 0.56, count * horizon)
        rewards, table = actions + rng.normal(size=len(actions)), np.column_stack([1 - heads, heads])
        propensities, values = np.full(len(actions), 0.5), []

        def ours() -> None:
            logged = {"actions": actions, "action_count": 2, "log_probs": np.log(propensities)}
            columns = {"p": table[np.arange(len(actions)), actions]}
            log = lit_ope.Episodes(rewards, np.arange(count + 1) * horizon, np.zeros(count), columns=columns, **logged)
            report = lit_ope.evaluate(
                log, {"p": "column:p"}, gamma=0.99, estimators="is,pdis,wis,pdwis", progress=False
            )
            estimates = report.results["policies"]["p"]["estimates"].values()
            assert all(None not in estimate["interval"] for estimate in estimates)
            values[:] = [estimate["value"] for estimate in estimates]

        def theirs() -> float:
            with tempfile.NamedTemporaryFile(suffix=".npz") as file:
                arrays = {
                    "action": actions,
                    "reward": rewards,
                    "pscore": propensities,
                    "evaluation_policy_action_dist": table,
                }
                np.savez(file.name, horizon=horizon, gamma=0.99, **arrays)
                found = self.peer("scope_rl", file.name)
            np.testing.assert_allclose(values, found["values"], rtol=1e-5)
            return found["seconds"]

        ours()  # imports
        yield "IS, PDIS, WIS and PDWIS with intervals", partial(timed, ours), theirs

    def unet(self) -> Iterator[Pair]:
        data = lit_ope.TrajectoryDataModule(pendulum_episodes(10).head(128))

        def ours(precision: str) -> float:
            return update_seconds(lit_ope.RewardDDPM("paper"), data, 12, precision=precision) / 2  # it trains two

        for precision in ["bf16-mixed"] * has_fast_bf16(DEVICE) + ["32-true"]:
            yield f"U-Net update, {precision}", partial(ours, precision), lambda: self.peer("diffusion", 12)["seconds"]

    def start_up(self) -> Iterator[Pair]:
        python = partial(timed, lambda *args: subprocess.run([sys.executable, *args], check=True, capture_output=True))
        yield (
            "--help, against importing Lightning",
            partial(python, "-m", "lit_ope", "--help"),
            partial(python, "-c", "import lightning"),
        )


def matrix_floor(model: Any, data: lit_ope.TrajectoryDataModule, precision: str) -> float:
    """The seconds that an update's matrix products would take at the rate of one large product."""
    with FlopCounterMode(display=False) as counter:
        model.loss(model.draws(data, model.device).sample(torch.Generator(model.device)))[0].backward()
    square = torch.randn(2048, 2048, device=DEVICE).to(torch.float32 if precision == "32-true" else torch.bfloat16)
    return counter.get_total_flops() * min(timed(torch.mm, square, square) for _ in range(4)) / (2 * 2048**3)


def main() -> None:
    names = ["update", "rollouts", "fqe", "importance", "unet", "start_up"]
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a Hopper log")
    parser.add_argument("--policies", type=Path, required=True, help="the folder of DOPE policies")
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compiled", action="store_true", help="train our transformer through torch.compile")
    options = parser.parse_args()
    benchmarks = Benchmarks(options)
    for name in options.only:
        for work, ours, theirs in getattr(benchmarks, name)():
            seconds = np.array([(ours(), theirs()) for _ in range(options.rounds)])
            (our_time, their_time), ratios = np.median(seconds, axis=0), seconds[:, 1] / seconds[:, 0]
            spread = f"{np.median(ratios):.1f}x ({ratios.min():.1f} to {ratios.max():.1f})"
            print(f"| {work} | {our_time:.3g} s | {their_time:.3g} s | {spread} |", flush=True)


if __name__ == "__main__":
    main()
