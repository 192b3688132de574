"""How far a policy's simulated steps are from the logged ones."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import action_log_prob
from lit_ope.core.spaces import Spaces
from lit_ope.models.behavior import BehaviorPolicy, behavior_class
from lit_ope.nets.layers import ActionCoder, Standardizer
from lit_ope.nuisance.cache import ModelCache
from lit_ope.simulation.rollouts import Rollouts
from lit_ope.simulation.simulator import Ensemble

USUAL = 0.99  # a logged step is this likely to be nearer to the log, or less surprising, than the thresholds


def fit_behavior(log: Episodes, cache: ModelCache) -> BehaviorPolicy:
    """A network for the logging policy, which can also be asked about states that a simulator reaches."""
    spaces = Spaces.of(log)
    updates = int(np.clip(log.steps // 10, 300, 1000 if spaces.discrete else 3000))
    return cache.fitted(behavior_class(spaces)(batch_size=512), log, updates, "logging policy")


class Coverage:
    """`states` is the log as the simulator's states.

    Attributes:
        usual_log_prob: under the fitted logging policy, an action below this is surprising.
        unexplained: the share of the variance of continuous actions that the state does not decide. The log shows what
            an action does only as far as the logger varied it. It is 0 for discrete actions.
    """

    @torch.no_grad()
    def __init__(self, simulator: Ensemble, states: Episodes, behavior: BehaviorPolicy, seed: int) -> None:
        self.simulator, self.behavior, self.spaces = simulator, behavior, simulator.spaces
        rows = np.random.default_rng(seed).permutation(states.steps)[: 5 * BUDGET.sampled]
        self.states, self.actions = torch.from_numpy(states.features[rows]), torch.from_numpy(states.action_rows[rows])
        self.episodes = torch.from_numpy(states.episode_index[rows])
        self.standardize, self.coder = Standardizer(states.observation_dim), ActionCoder(self.spaces)
        self.standardize.fit(states.features)
        logger = behavior(simulator.observations(self.states))
        if self.spaces.discrete:
            self.usual_log_prob, self.unexplained = float(np.log(min(1e-3, 0.1 / self.spaces.action_features))), 0.0
        else:
            # The margin keeps a flat density's lowest percent from counting as a surprise.
            self.usual_log_prob = float(action_log_prob(logger, self.actions).quantile(1 - USUAL)) - 0.5
            shares = (self.actions - logger.mode).var(dim=0) / (self.actions.var(dim=0) + 1e-12)
            self.unexplained = float(shares.clamp(max=1).mean())

    @torch.no_grad()
    def figures(self, found: Rollouts) -> dict[str, float]:
        """Shares of the rollouts' steps, and how much more the members disagree on them than on logged steps.

        - unlogged: with an action well outside the logged range.
        - far: further from every logged step than 99% of logged steps are from the others.
        - surprising: with an action that the fitted logging policy would hardly take there.
        """
        states, actions = found.steps.states[: BUDGET.batch], found.steps.actions[: BUDGET.batch]
        known = self.spaces.nearest(actions)
        if self.spaces.discrete:
            unlogged = actions != known
        else:
            unlogged = ((actions - known).abs() > 0.1 * self.coder.radius).any(dim=1)
        far = self._distances(self._points(states, known)) > self._usual_distance
        surprising = action_log_prob(self.behavior(self.simulator.observations(states)), known) < self.usual_log_prob
        return {
            "unlogged_share": float(unlogged.float().mean()),
            "far_share": found.escaped + (1 - found.escaped) * float((far | unlogged).float().mean()),
            "surprising_share": float((surprising | unlogged).float().mean()),
            "unexplained_share": self.unexplained,
            "disagreement": float(self.simulator.disagreement(states, known).mean()) / self.usual_disagreement,
        }

    @cached_property
    @torch.no_grad()
    def usual_disagreement(self) -> float:
        rows = slice(BUDGET.sampled)
        return float(self.simulator.disagreement(self.states[rows], self.actions[rows]).mean()) + 0.01

    def _points(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.standardize(states), 2 * self.coder(actions)], dim=1)

    @cached_property
    def _reference(self) -> Tensor:
        return self._points(self.states, self.actions)

    def _distances(self, points: Tensor, own_episodes: Tensor | None = None) -> Tensor:
        lengths, nearest = self._reference.square().sum(dim=1), []
        for rows in torch.arange(len(points)).split(64):
            squares = torch.addmm(lengths, points[rows], self._reference.T, alpha=-2)
            if own_episodes is not None:  # a step's neighbours in time would make every log look dense
                squares.masked_fill_(own_episodes[rows, None] == self.episodes, torch.inf)
            nearest.append(squares.amin(dim=1))
        return (torch.cat(nearest) + points.square().sum(dim=1)).clamp(min=0).sqrt()

    @cached_property
    def _usual_distance(self) -> float:
        rows = slice(BUDGET.batch)
        return float(self._distances(self._reference[rows], self.episodes[rows]).quantile(USUAL)) + 0.02  # rounding
