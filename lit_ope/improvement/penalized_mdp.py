"""Simulators as a place to train in: they punish whatever the log cannot vouch for."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Categorical

from lit_ope.core.episodes import Episodes
from lit_ope.core.policy import action_log_prob
from lit_ope.improvement.choices import least_probability
from lit_ope.improvement.obstacles import MIN_UNEXPLAINED
from lit_ope.simulation.coverage import Coverage
from lit_ope.simulation.rollouts import Replay
from lit_ope.simulation.simulator import Ensemble

FROM_STARTS = 0.1  # the share of rollouts that begin at an episode's start. The others begin at any logged step.
DOUBT_COST, SURPRISE_COST = 0.02, 0.1  # in standard deviations of the reward
VALUE_COST = 0.3  # for each unit by which the members' values of the next state differ. Tuned on Hopper and Walker2d


class Position(NamedTuple):
    """Where rollouts stand. `rows` are the logged steps whose exogenous columns they meet next, or -1."""

    states: Tensor
    timesteps: Tensor
    rows: Tensor


class PenalizedMDP:
    """`states` is the `log` as the simulator's states."""

    def __init__(self, simulator: Ensemble, log: Episodes, states: Episodes, coverage: Coverage) -> None:
        self.log, self.logged_states, self.coverage, self.spaces = log, states, coverage, simulator.spaces
        self.scale, self._simulator = float(log.rewards.std()), simulator
        # The less the logger varied its actions, the less the log says about unusual ones.
        unexplained = max(coverage.unexplained, MIN_UNEXPLAINED)
        self.surprise_cost = 0.0 if self.spaces.discrete else SURPRISE_COST * (1 - unexplained) / unexplained
        self.place(torch.device("cpu"))

    def place(self, device: torch.device) -> None:
        """A user's simulator stays on the CPU."""
        log = self.log
        self.simulator, self.logger = self._simulator.on(device), copy.deepcopy(self.coverage.behavior).to(device)
        columns = (
            self.logged_states.features,
            log.timesteps,
            log.offsets[log.in_proportion()],
            log.offsets[1:][log.episode_index],
        )
        self.states, self.timesteps, self.firsts, self.ends = (torch.as_tensor(each, device=device) for each in columns)
        self.replay = Replay(log, self.simulator) if log.exogenous else None

    def starts(self, count: int) -> Position:
        device = self.states.device
        firsts = self.firsts[torch.randint(len(self.firsts), (count,), device=device)]
        anywhere = torch.randint(len(self.states), (count,), device=device)
        rows = torch.where(torch.rand(count, device=device) < FROM_STARTS, firsts, anywhere)
        return Position(self.states[rows], self.timesteps[rows], rows)

    def observations(self, states: Tensor) -> Tensor:
        return self.simulator.observations(states.to(self.simulator.device)).to(states.device)

    def allowed(self, states: Tensor) -> Tensor:
        """[B, actions]: the discrete actions that the logger tried often enough in such states."""
        if not self.spaces.discrete:
            return states[:, :0].bool()
        logger = self.logger(self.observations(states))
        assert isinstance(logger, Categorical)
        return logger.probs >= least_probability(self.spaces.action_features)

    def step(
        self, position: Position, actions: Tensor, value: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Position, Tensor]:
        """The reward and the other outcomes [B, 1 + J], the penalties, the next position and the endings.

        Each step is in a random member, so B is a multiple of their number. `value` takes states and step numbers.
        """
        simulator, device = self.simulator, actions.device
        states, taken = position.states.to(simulator.device), actions.to(simulator.device)
        order = torch.randperm(len(states), device=simulator.device)
        block = order.view(simulator.members, -1)
        parts = (*simulator.advance(states[block], taken[block]), simulator.outcomes(states[block], taken[block]))
        rewards, following, ending, outcomes = (part.flatten(0, 1)[order.argsort()] for part in parts)
        rows = position.rows
        if self.replay is not None:
            following = self.replay.after_rows(following, rows.to(simulator.device))
            rows = torch.where((rows >= 0) & (rows + 1 < self.ends[rows]), rows + 1, -1)
        ended = (torch.rand_like(ending) < ending) | simulator.escaped(following)

        costs = torch.zeros(len(states), device=device)
        if simulator.members > 1:  # asking every member is dear, so only some steps are checked, at a higher penalty
            some = block[0]
            disagreement, centres, going_on = simulator.forecasts(states[some], taken[some])
            values = going_on * value(centres, (position.timesteps[some] + 1).expand(simulator.members, -1))
            doubt = DOUBT_COST * self.scale * disagreement / self.coverage.usual_disagreement
            costs[some] = simulator.members * (doubt + VALUE_COST * values.std(dim=0))
        if self.surprise_cost:
            log_probs = action_log_prob(self.logger(self.observations(position.states)), actions)
            costs += self.surprise_cost * self.scale * (log_probs < self.coverage.usual_log_prob)
        results = torch.column_stack([rewards, outcomes]).to(device)
        return results, costs, Position(following.to(device), position.timesteps + 1, rows), ended.to(device)
