"""Features for Q that networks learn by fitted Q evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import Decisions
from lit_ope.data.transitions import Transitions
from lit_ope.models.fqe import FittedQ
from lit_ope.nuisance.cache import ModelCache
from lit_ope.nuisance.linear_model import Design
from lit_ope.nuisance.q_function import QFeatures


def fit_networks(
    log: Episodes, next_actions: Sequence[torch.Tensor], gamma: float, horizon: int, cache: ModelCache, updates: int
) -> list[FittedQ]:
    """Networks for each policy's `next_actions` [N, draws, ...]. Those that the cache lacks are trained together."""
    blank = partial(FittedQ, gamma, horizon)
    keys = [cache.key(blank(), log, updates, actions.numpy().tobytes()) for actions in next_actions]
    nets = {index: net for index, key in enumerate(keys) if (net := cache.load(FittedQ, key)) is not None}
    if missing := [index for index in range(len(keys)) if index not in nets]:
        together = blank(len(missing))
        together.transitions = Transitions.of(log)
        together.next_actions = torch.stack([next_actions[index] for index in missing])
        cache.fit(together, log, updates, "FQE")
        for index, net in zip(missing, together.split(), strict=True):
            nets[index] = net.requires_grad_(False)
            cache.store(net, keys[index], updates)
    return [nets[index] for index in range(len(keys))]


@dataclass(frozen=True, eq=False)
class LearnedFeatures(QFeatures):
    """A constant and the last hidden layer of one network."""

    model: FittedQ | None = None
    network: int = 0

    @classmethod
    def of(cls, design: Design, model: FittedQ, network: int) -> "LearnedFeatures":
        log = design.log
        logged = cls(design, None, model, network)._hidden(log.features, log.action_rows)
        return cls(design.with_features(logged), None, model, network)

    def __call__(self, states: np.ndarray, decisions: Decisions, folds: np.ndarray) -> np.ndarray:
        return np.pad(decisions.mean(partial(self._hidden, states)), ((0, 0), (0, 1)))

    def _hidden(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        assert self.model is not None
        inputs = self.model.inputs(torch.from_numpy(states), torch.from_numpy(actions.copy()))
        parts = [self.model.net.features(part.expand(2, -1, -1))[self.network] for part in inputs.split(BUDGET.batch)]
        # The ridge suits features of unit size, and a network's fine detail is far smaller.
        return np.pad(10 * torch.cat(parts).double().numpy(), ((0, 0), (1, 0)), constant_values=1)
