"""Learned simulators as a place to train in: they punish whatever the log cannot vouch for."""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import action_log_prob
from lit_ope.models.behavior import BehaviorPolicy
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.nets.dynamics_net import MEMBERS

FROM_STARTS = 0.1  # the share of rollouts that begin at an episode's start. The others begin at any logged step.
DOUBT_COST, SURPRISE_COST = 0.02, 0.1  # in standard deviations of the reward
LEAST_PROBABILITY = 0.2  # of an even share: a discrete action that the logger took less often there is closed


class PenalizedMDP(nn.Module):
    """Args:
    log: the episodes that the simulators were fitted to, as their states.
    logger: the fitted logging policy, and `usual_log_prob`, below which an action surprises it.
    unexplained: the share of the continuous actions' variance that the state does not decide.
    usual_disagreement: of the members, on logged steps.
    """

    states: Tensor
    timesteps: Tensor
    firsts: Tensor

    def __init__(
        self,
        dynamics: DynamicsEnsemble,
        log: Episodes,
        logger: BehaviorPolicy,
        usual_log_prob: float,
        unexplained: float,
        usual_disagreement: float,
    ) -> None:
        super().__init__()
        self.dynamics, self.log, self.logger, self.usual_log_prob = dynamics, log, logger, usual_log_prob
        # The less the logger varied its actions, the less the log says about unusual ones.
        self.surprise_cost = 0.0 if dynamics.spaces.discrete else SURPRISE_COST * (1 - unexplained) / unexplained
        firsts = log.offsets[log.in_proportion()]
        for name, column in {"states": log.features, "timesteps": log.timesteps, "firsts": firsts}.items():
            self.register_buffer(name, torch.from_numpy(column))
        self.usual_doubt = usual_disagreement

    def starts(self, count: int) -> tuple[Tensor, Tensor]:
        """Logged states, and their step numbers."""
        device = self.states.device
        firsts = self.firsts[torch.randint(len(self.firsts), (count,), device=device)]
        anywhere = torch.randint(len(self.states), (count,), device=device)
        rows = torch.where(torch.rand(count, device=device) < FROM_STARTS, firsts, anywhere)
        return self.states[rows], self.timesteps[rows]

    def allowed(self, states: Tensor) -> Tensor:
        """[B, actions]: the discrete actions that the logger tried often enough in such states."""
        if not self.dynamics.spaces.discrete:
            return states[:, :0].bool()
        logger = self.logger(states[:, : self.dynamics.observed])
        assert isinstance(logger, Categorical)
        return logger.probs >= min(LEAST_PROBABILITY / logger.param_shape[-1], 0.03)

    def step(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Rewards, penalties, next states and endings, each step in a random member. B is a multiple of the members."""
        dynamics, order = self.dynamics, torch.randperm(len(states), device=states.device)
        block = order.view(MEMBERS, -1)
        outcome = dynamics.step(states[block], actions[block])
        rewards, following, ending = (part.flatten(0, 1)[order.argsort()] for part in outcome)
        # Asking every member costs five steps, so only a fifth of the steps are checked, at five times the penalty.
        doubt = torch.zeros_like(rewards)
        doubt[block[0]] = MEMBERS * dynamics.disagreement(states[block[0]], actions[block[0]]) / self.usual_doubt
        costs = DOUBT_COST * doubt
        if self.surprise_cost:
            log_probs = action_log_prob(self.logger(states[:, : dynamics.observed]), actions)
            costs += self.surprise_cost * (log_probs < self.usual_log_prob)
        ended = (torch.rand_like(ending) < ending) | dynamics.escaped(following)
        return rewards, costs * dynamics.net.standardize_reward.std, following, ended
