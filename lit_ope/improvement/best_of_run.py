"""Choosing among a transformer's snapshots and target returns, in simulators of its training episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_ope.core.checkpoints import read_checkpoint, write_checkpoint
from lit_ope.core.checks import objections
from lit_ope.core.episodes import Episodes
from lit_ope.core.ranks import on_rank_zero, shared_map
from lit_ope.evaluation.estimators.simulated import ROLLOUT_CHECKS
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.simulation.rollouts import Rollouts, Simulation

GOOD_RETURNS = (0.9, 0.98, 1.0)  # quantiles of the logged returns, with each episode counted by its length
FINALISTS = 4


@dataclass(frozen=True)
class Choice:
    """`value` is the simulated one. It was chosen for being high, so it is no estimate."""

    path: Path
    target_return: float
    value: float
    doubts: tuple[str, ...] = ()


def target_returns(model: DPEDecisionTransformer, log: Episodes) -> list[float]:
    """The run's own, and some that the log has reached: past those, the transformer can only extrapolate."""
    if not model.reads_returns:
        return [model.target_return]
    returns = model.direction * log.completed_returns[log.episode_index]
    reached = model.direction * np.quantile(returns, GOOD_RETURNS, weights=log.step_weights, method="inverted_cdf")
    return list(dict.fromkeys([float(model.target_return), *reached.tolist()]))


def choose(snapshots: Sequence[Path], targets: Sequence[float], evaluator: Evaluator) -> Choice:
    """A few rollouts of every pair find the finalists, and fresh ones decide among those. Every rank must call it."""
    simulation, direction = evaluator.share_simulator(), evaluator.study.direction

    def heat(index: int) -> list[Choice]:
        returns = _rollouts(simulation, snapshots[index], targets, stream=20).returns
        values = returns.mean(axis=0).reshape(len(targets), -1).mean(axis=1)
        return [Choice(snapshots[index], *pair) for pair in zip(targets, values.tolist(), strict=True)]

    choices = [choice for found in shared_map(heat, len(snapshots)) for choice in found]
    choices = sorted(choices, key=lambda choice: -direction * choice.value)[:FINALISTS]
    finals = shared_map(lambda i: _rollouts(simulation, choices[i].path, [choices[i].target_return], 21), len(choices))

    def judged(choice: Choice, found: Rollouts) -> Choice:
        doubts = objections(evaluator.nuisances.simulated.coverage.figures(found), ROLLOUT_CHECKS)
        value = np.average([choice.value, found.returns.mean()], weights=[1, len(targets)])
        return replace(choice, value=float(value), doubts=doubts)

    return on_rank_zero(
        lambda: max(map(judged, choices, finals), key=lambda choice: (not choice.doubts, direction * choice.value))
    )


def _rollouts(simulation: Simulation, path: Path, targets: Sequence[float], stream: int) -> Rollouts:
    """Every target gets the same starts. To ask for less is to tell the policy that it has earned the difference."""
    model = DPEDecisionTransformer.load_from_checkpoint(path)
    policy = model.policy(fast=True)
    starts = simulation.spread(np.arange(len(simulation.log)), policy, most=512)
    starts = starts[: max(len(starts) // (2 * len(targets)), 1)]
    earned = (model.target_return - torch.tensor(targets)).repeat_interleave(len(starts))
    return simulation.run(policy, np.tile(starts, len(targets)), stream, earned)


def save_choice(choice: Choice, path: Path) -> dict[str, Any]:
    """Write its checkpoint. Returns what run.json says of it."""
    checkpoint = read_checkpoint(choice.path)
    checkpoint["lit_ope"]["settings"]["target_return"] = choice.target_return
    checkpoint["lit_ope"]["selected"] = True
    write_checkpoint(checkpoint, path)
    return {"updates": checkpoint["global_step"], "target_return": choice.target_return}
