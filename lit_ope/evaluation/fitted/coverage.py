"""How far a candidate's steps are from the logged ones, and whether a fitted model can be trusted on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import action_log_prob
from lit_ope.evaluation.fitted.simulation import nearest_known
from lit_ope.evaluation.study import Study
from lit_ope.functional.horizons import discounted_steps
from lit_ope.models.behavior import BehaviorPolicy
from lit_ope.nets.layers import ActionCoder, Standardizer

REFERENCE_STEPS = 20_000
USUAL = 0.99  # a logged step is this likely to be nearer to the log, or less surprising, than the thresholds
RARE_PROBABILITY = 1e-3
COMPARED_STEPS = 1500


@dataclass(frozen=True)
class Shares:
    """Shares of a candidate's steps.

    Attributes:
        unlogged: with a discrete action that the log never holds, or a continuous one well outside its range.
        far: further from every logged step than 99% of logged steps are from the others.
        surprising: with an action that the fitted logging policy would hardly take there.
        chance: of the variance of the logged continuous actions, the share that the state does not decide. The log
            shows what an action does only as far as the logger varied it. It is 0 for discrete actions.
    """

    unlogged: float
    far: float
    surprising: float
    chance: float

    def figures(self) -> dict[str, float]:
        return {f"{name}_share": share for name, share in vars(self).items()}


class Coverage:
    def __init__(self, study: Study, log: Episodes, behavior: BehaviorPolicy) -> None:
        """`log` holds the states that the models read."""
        self.study, self.behavior, self.observed = study, behavior, study.spaces.observation_dim
        assert log.actions is not None
        self.standardize, self.coder = Standardizer(log.observation_dim), ActionCoder(study.spaces)
        self.standardize.fit(log.features)
        self.low, self.high = torch.tensor(study.spaces.low), torch.tensor(study.spaces.high)
        self.logged_actions = torch.from_numpy(np.unique(log.actions)) if study.spaces.discrete else None
        self.rows = np.random.default_rng(study.seed).permutation(log.steps)[:REFERENCE_STEPS]
        self.reference = self._points(
            torch.from_numpy(log.features[self.rows]), torch.from_numpy(log.actions[self.rows])
        )

    def clamp(self, actions: Tensor) -> Tensor:
        return nearest_known(actions, self.study.spaces)

    def shares(self, observations: Tensor, actions: Tensor) -> Shares:
        known = self.clamp(actions)
        if self.logged_actions is None:
            unlogged = ((actions - known).abs() > 0.05 * (self.high - self.low)).any(dim=1)
        else:
            unlogged = ~torch.isin(actions, self.logged_actions)
        far = self._distances(self._points(observations, known)) > self._usual_distance
        logger = self.behavior(observations[:, : self.observed])
        surprising = action_log_prob(logger, known) < self.usual_log_prob
        unlogged_share, far_share, surprising_share = (
            float((m | unlogged).float().mean()) for m in (unlogged, far, surprising)
        )
        return Shares(unlogged_share, far_share, surprising_share, self.chance)

    def scale(self, value: float) -> float:
        """How much the logged returns vary, or how far a simulated `value` is from them, if that is more."""
        study = self.study
        if not len(study.whole_indices):
            return float(np.ptp(study.episodes.rewards) * discounted_steps(study.model_horizon, study.gamma))
        return float(max(np.ptp(np.quantile(study.returns, [0.05, 0.95])), abs(value - study.returns.mean())))

    def allowance(self, shares: Shares, value: float) -> float:
        """No backtest reaches steps that are far from the log, so their share of the `scale` is in doubt."""
        return max(shares.far - (1 - USUAL), shares.unlogged) * self.scale(value)

    @cached_property
    def chance(self) -> float:
        if (log := self.study.episodes).action_count is not None:
            return 0.0
        usual = self.behavior(torch.from_numpy(log.features[self.rows])).mode
        actions = torch.from_numpy(log.action_rows[self.rows])
        return float(((actions - usual).var(dim=0) / (actions.var(dim=0) + 1e-12)).clamp(max=1).mean())

    def _points(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.standardize(observations), 2 * self.coder(actions)], dim=1)

    def _distances(self, points: Tensor, own_episodes: Tensor | None = None) -> Tensor:
        episodes, nearest = torch.from_numpy(self.study.episodes.episode_index[self.rows]), []
        lengths = self.reference.square().sum(dim=1)
        for rows in torch.arange(len(points)).split(64):
            squares = torch.addmm(lengths, points[rows], self.reference.T, alpha=-2)
            if own_episodes is not None:  # a step's neighbours in time would make every log look dense
                squares.masked_fill_(own_episodes[rows, None] == episodes, torch.inf)
            nearest.append(squares.amin(dim=1))
        return (torch.cat(nearest) + points.square().sum(dim=1)).clamp(min=0).sqrt()

    @cached_property
    def _usual_distance(self) -> float:
        own = torch.from_numpy(self.study.episodes.episode_index[self.rows[:2000]])
        return float(self._distances(self.reference[:2000], own).quantile(USUAL)) + 0.02  # above rounding error

    @cached_property
    def usual_log_prob(self) -> float:
        study, log = self.study, self.study.episodes
        if study.spaces.discrete:
            return float(np.log(min(RARE_PROBABILITY, 0.1 / study.spaces.action_features)))
        assert log.actions is not None
        decision = self.behavior(torch.from_numpy(log.features[self.rows]))
        # The margin keeps a flat density's lowest percent from counting as a surprise.
        return float(action_log_prob(decision, torch.from_numpy(log.actions[self.rows])).quantile(1 - USUAL)) - 0.5
