"""Simulated episodes on which the transformer learns to copy the chosen actor."""

import numpy as np
import torch
from torch.distributions import Categorical

from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths
from lit_ope.core.seeding import seeded
from lit_ope.data.distillation import DistillationData
from lit_ope.improvement.plan import HeldBack
from lit_ope.models.improver import PolicyImprover
from lit_ope.nets.dynamics_net import MEMBERS
from lit_ope.simulation.learned import LearnedSimulator
from lit_ope.simulation.rollouts import Steps, rollout_steps

STEPS = 120_000  # for each level of noise
NOISES = (0.05, 0.2)


def distillation_data(
    improver: PolicyImprover, simulator: LearnedSimulator, held_back: HeldBack, device: torch.device
) -> DistillationData:
    mdp, horizon, rollouts, visited = improver.to(device).mdp.to(device), improver.hparams["horizon"], [], []
    count = int(np.clip(STEPS // (MEMBERS * min(horizon, 4 * mdp.log.lengths.mean())), 4, 20_000))
    simulator = simulator.on(device)
    with seeded(improver.seed, 8):
        for index, noise in enumerate(NOISES):
            starts = mdp.states[mdp.firsts[torch.randint(len(mdp.firsts), (MEMBERS, count), device=device)]]
            for running, step, _ in rollout_steps(simulator, improver.policy(True, noise), starts, horizon):
                rollouts.append(running + index * MEMBERS * count)
                visited.append(step)
    episode, order = torch.cat(rollouts).sort(stable=True)
    steps = Steps._make(torch.cat(parts)[order] for parts in zip(*visited, strict=True))
    teacher = improver.policy(chosen=True).distribution(steps.states, steps.timesteps)
    labels = teacher.probs if isinstance(teacher, Categorical) else improver.chosen.in_task_units(teacher.mode)
    steps, lengths = Steps._make(column.cpu() for column in steps), episode.cpu().bincount().numpy()
    episodes = Episodes(
        steps.rewards.numpy(),
        offsets_from_lengths(lengths),
        np.full(len(lengths), Ending.TERMINATED),
        steps.states[:, : mdp.dynamics.observed].numpy(),
        steps.actions.numpy(),
        action_count=mdp.dynamics.spaces.action_count,
    )
    return DistillationData(episodes, labels.cpu(), *held_back)
