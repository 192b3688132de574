"""The policies of ours that copy a lesson, or the log itself."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.in_graph import masked
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import Spaces
from lit_ope.core.split import Split
from lit_ope.data.windows import RowSampler
from lit_ope.improvement.improver import Lesson
from lit_ope.models.base import rate_schedule
from lit_ope.nets.actor import ActorNet

BATCH, CHECKS = 256, 20


def fit_network(lesson: Lesson, spaces: Spaces, seed: int) -> ActorNet:
    if lesson.weights is not None:
        net = ActorNet(spaces)
        net.load_state_dict(lesson.weights)
        return net
    log = lesson.episodes
    targets = lesson.probabilities() if spaces.discrete else lesson.targets
    return _trained(log, torch.from_numpy(targets).float(), spaces, seed, int(np.clip(log.steps // 60, 400, 4000)))


def cautious_network(lesson: Lesson, spaces: Spaces, seed: int) -> ActorNet:
    return fit_network(replace(lesson, weights=lesson.cautious_weights), spaces, seed)


def fit_clone(log: Episodes, spaces: Spaces, seed: int) -> ActorNet:
    """It keeps the weights that best predict a fifth of the episodes, so that it learns no logged action by heart."""
    actions = torch.from_numpy(log.action_rows)
    targets = torch.nn.functional.one_hot(actions, spaces.action_features).float() if spaces.discrete else actions
    checking = (Split.of(log, seed).folds(5) == 0)[log.episode_index] if len(log) >= 5 else None
    updates = int(np.clip(log.steps // 5, 400, 1000 if spaces.discrete else 3000))
    return _trained(log, targets, spaces, seed, updates, checking)


def _trained(
    log: Episodes, targets: Tensor, spaces: Spaces, seed: int, updates: int, checking: np.ndarray | None = None
) -> ActorNet:
    """So small a network trains fastest on the CPU, in a bare loop."""
    observations = torch.from_numpy(log.features)

    def loss(rows: Tensor) -> Tensor:
        outputs = net(given := observations[rows])
        if spaces.discrete:
            log_probs = masked(outputs, given, spaces).log_softmax(dim=1).clamp(min=-1e4)
            return -(targets[rows] * log_probs).sum(dim=1).mean()
        return ((outputs - targets[rows]) / net.coder.radius).square().mean()

    with seeded(seed), torch.enable_grad(), torch.inference_mode(False):
        net = ActorNet(spaces)
        net.standardize.fit(log.features)
        sampler = RowSampler(log.steps, log.step_weights * (1 if checking is None else ~checking), "cpu")
        optimizer = torch.optim.AdamW(net.parameters(), 1e-2, (0.9, 0.99), fused=True)
        schedule = rate_schedule(optimizer, 20, updates)
        best, least = net, np.inf
        for update in range(1, updates + 1):
            loss(sampler(BATCH)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            if checking is not None and update % (updates // CHECKS) == 0:
                rows = np.flatnonzero(checking)
                found = loss(torch.from_numpy(rows[:: len(rows) // 5000 + 1])).item()
                if found < least:
                    best, least = copy.deepcopy(net), found
    return best.requires_grad_(False)
