"""What a simulator is, and the wider interface through which rollouts and backtests use any of them."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.data.transitions import Transitions
from lit_ope.nets.memory import replayed
from lit_ope.policies.checked import reporting
from lit_ope.simulation.user_parts import as_rows

if TYPE_CHECKING:
    import gymnasium

RewardFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class Simulator(ABC):
    """Subclass this, and pass an instance to `evaluate(simulator=...)`. Every method takes a batch of B rows.

    A state is the observation itself, unless you define `start` and `observe`. Whatever the simulator remembers goes
    into the state, after the observation's columns. Draw random numbers with torch, which `evaluate` seeds.
    """

    def start(self, observations: Tensor) -> Tensor:
        """The first states [B, size] of episodes that begin with these observations."""
        return observations

    @abstractmethod
    def step(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next states [B, size], the rewards [B], and the probabilities [B] that the episode ends here."""

    def observe(self, states: Tensor) -> Tensor:
        """What a policy sees of these states."""
        return states


class Ensemble(Simulator):
    """One or more simulators of a log's task, which step side by side on batches [members, B, ...].

    As a `Simulator` it gives each episode a random member, whose number is the last column of the state.

    Attributes:
        reward_function: where it is set, it gives the rewards.
        outcome_names: the log's other outcomes that it predicts.
        timed: whether a state holds the step number.
        remembers: whether a state holds anything of the episode's past, and `date_columns`, where it holds its date.
        forgotten: the share of some outcome's variance that more memory would explain.
        shrinks: whether its rollouts drift back towards the logged behaviour, as a learned model's do.
        usual_error, damping: see `Backtest`.
    """

    members = 1
    device = torch.device("cpu")
    outcome_names: tuple[str, ...] = ()
    timed = remembers = gains_from_bf16 = False
    date_columns: Sequence[int] = []
    forgotten = 0.0
    shrinks = False
    usual_error = math.inf
    damping = 1e-5
    reward_function: RewardFunction | None = None

    def __init__(self, log: Episodes) -> None:
        self.spaces = Spaces.of(log)
        self.logged_starts = torch.from_numpy(log.features[log.offsets[log.in_proportion()]])
        self.longest = int(log.lengths.max())

    @abstractmethod
    def first_states(self, observations: Tensor, times: Tensor) -> Tensor:
        """[B, size], from the first observations and the episodes' `relative_times`."""

    @abstractmethod
    def predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's rewards, next states and probabilities of an ending."""

    @abstractmethod
    def states_of(self, log: Episodes) -> Episodes:
        """The log with the states that its steps lead to in place of its observations."""

    def observations(self, states: Tensor) -> Tensor:
        return states[..., : self.spaces.observation_dim]

    def seeing(self, states: Tensor, observations: Tensor) -> Tensor:
        """The states [B, size] with their memory as it is, and other observations."""
        return torch.cat([observations, states[:, self.spaces.observation_dim :]], dim=1)

    def advance(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`predict`, with the known reward where there is one."""
        rewards, following, ending = self.predict(states, actions)
        if self.reward_function is not None:
            before, after = (self.observations(each.flatten(0, 1)).cpu() for each in (states, following))
            rewards = self.reward_function(before, actions.flatten(0, 1).cpu(), after).view_as(rewards).to(rewards)
        return rewards, following, ending

    def outcomes(self, states: Tensor, actions: Tensor) -> Tensor:
        """[members, B, J]: each member's expectation of the other outcomes."""
        return states[..., :0]

    def held_out_members(self, states: Episodes) -> np.ndarray:
        """[E]: for each episode of `states_of` a log, a member that was not fitted to it."""
        return np.zeros(len(states), int)

    def logged_endings(self, steps: Transitions) -> Tensor:
        """[members, B]: how far each of these logged steps [members, B] counts as an ending in the backtest."""
        return steps.terminal.float()

    def disagreement(self, states: Tensor, actions: Tensor) -> Tensor:
        """[B]: how far apart the members' predictions are."""
        return states.new_zeros(len(states))

    def forecasts(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of several members: their `disagreement`, each one's expected next state, and its probability of going on."""
        raise NotImplementedError

    def escaped(self, states: Tensor) -> Tensor:
        """[B]: whether a state is so far past the logged range that its rollout has to be ended."""
        return states.new_zeros(len(states), dtype=torch.bool)

    def knowing(self, reward_function: RewardFunction | None) -> "Ensemble":
        """A copy whose rewards come from that function, if one is given."""
        known = copy.copy(self)
        known.reward_function = reward_function or self.reward_function
        return known

    def on(self, device: torch.device) -> "Ensemble":
        """A copy on that device, if it can run there."""
        return self

    def summary(self) -> dict[str, Any]:
        """For the report: what it remembers and what kinds of next states it allows for."""
        return {"preset": None, "memory": [], "next_state": []}

    def start(self, observations: Tensor) -> Tensor:
        states = self.first_states(observations, torch.rand(len(observations)))
        return torch.column_stack([states, torch.randint(self.members, (len(states),))])

    @torch.no_grad()
    def step(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        member, rows = states[:, -1].long(), torch.arange(len(states))
        if self.spaces.action_ids:
            actions = torch.searchsorted(torch.tensor(self.spaces.action_ids), actions)
        given = (each.expand(self.members, *each.shape) for each in (states[:, :-1], self.spaces.nearest(actions)))
        rewards, following, ending = (part[member, rows] for part in self.advance(*given))
        return torch.column_stack([following, member]), rewards, ending

    def observe(self, states: Tensor) -> Tensor:
        return self.observations(states[:, :-1])

    def as_env(self, horizon: int | None = None) -> "gymnasium.Env":
        """A Gymnasium environment. Episodes begin as the logged ones did, and last at most as long as the longest."""
        from lit_ope.simulation.env import SimulatorEnv

        return SimulatorEnv(self, self.spaces, self.logged_starts, horizon or self.longest)


class OwnSimulator(Ensemble):
    """A user's `Simulator` as an ensemble of one. Whatever goes wrong inside it becomes one message."""

    def __init__(self, simulator: Simulator, log: Episodes) -> None:
        super().__init__(log)
        self.simulator = simulator
        sample = self.logged_starts[:16]
        states = self.first_states(sample, sample[:, 0])
        self.size = states.shape[1]
        self.remembers = self.size > sample.shape[1]
        self.leads_with_observation = self.size >= sample.shape[1] and torch.equal(states[:, : sample.shape[1]], sample)
        self.observations(self.predict(states[None], torch.from_numpy(log.action_rows[: len(sample)])[None])[1][0])

    def first_states(self, observations: Tensor, times: Tensor) -> Tensor:
        with reporting("the simulator's `start`"):
            return as_rows(self.simulator.start(observations.clone()), len(observations), -1)

    def observations(self, states: Tensor) -> Tensor:
        with reporting("the simulator's `observe`"):
            return as_rows(self.simulator.observe(states.clone()), len(states), self.spaces.observation_dim)

    def seeing(self, states: Tensor, observations: Tensor) -> Tensor:
        if self.leads_with_observation:
            return super().seeing(states, observations)
        return self.first_states(observations, observations[:, 0])

    def predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count = states.shape[1]
        given = torch.tensor(self.spaces.action_ids)[actions[0]] if self.spaces.action_ids else actions[0].clone()
        with reporting("the simulator's `step`", "It returns the next states, the rewards and the endings."):
            following, rewards, ending = self.simulator.step(states[0].clone(), given)
            following, rewards = as_rows(following, count, self.size), as_rows(rewards, count, 1)
            ending = as_rows(torch.as_tensor(ending).reshape(-1, 1).expand(count, 1), count, 1)
        return rewards.T, following[None], ending.T

    @torch.no_grad()
    def states_of(self, log: Episodes) -> Episodes:
        def advance(states: Tensor, actions: Tensor, following: Tensor) -> Tensor:
            known = ~following.isnan().any(dim=1)
            predicted = self.predict(states[None], actions[None])[1][0]
            return self.seeing(predicted, following.nan_to_num()).where(known[:, None], torch.nan)

        return replayed(log, self.first_states, advance)
