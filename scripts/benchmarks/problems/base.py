"""What a problem is, and the two ways to make one: a `Process` of several steps and a `Table` of single decisions.

In both, a state is a row of numbers. Its leading columns are the `features`, which the log shows and the candidates
receive. Any further columns are seen only by the logging policy and by the world.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Normal, Uniform

Policy = Callable[[Tensor], Tensor | Distribution]
Draw = Callable[[int, np.random.Generator], np.ndarray]

TRUTH_SEED = 987_654_321
TRUTH_EPISODES_PER_LOGGED = 100
TRUTH_ROWS = 500_000


@dataclass(frozen=True)
class Truth:
    """An expected undiscounted return, and the standard error of its simulation."""

    value: float
    error: float = 0.0

    @classmethod
    def mean_of(cls, samples: np.ndarray) -> "Truth":
        return cls(float(samples.mean()), float(samples.std() / np.sqrt(len(samples))))


@dataclass(frozen=True)
class Candidate:
    """`decidable` means that the log has overlap and puts the gap to the logger at about 5 standard errors or more."""

    policy: Policy
    truth: Truth
    decidable: bool


@dataclass(frozen=True)
class Problem:
    log: pd.DataFrame
    candidates: dict[str, Candidate]
    logger: Truth


def always(action: int) -> Policy:
    return lambda observations: torch.full((len(observations),), action)


def with_chance(chance: Tensor) -> Categorical:
    """Action 1 with the given chance, and otherwise action 0."""
    return Categorical(torch.stack([1 - chance, chance], dim=1))


def act(policy: Policy, state: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One action a row, and its probability or density. Only `rng` supplies random numbers."""
    choice, count = policy(torch.as_tensor(state, dtype=torch.float32)), len(state)
    if isinstance(choice, Tensor):
        return choice.numpy().reshape(count), np.ones(count)
    if isinstance(choice, Categorical):
        chances = choice.probs.numpy()
        action = (chances.cumsum(axis=1)[:, :-1] <= rng.random((count, 1))).sum(axis=1)
        return action, chances[np.arange(count), action]
    if isinstance(choice, Uniform):
        low, high = choice.low.numpy().reshape(count), choice.high.numpy().reshape(count)
        return rng.uniform(low, high), 1 / (high - low)
    if isinstance(choice, Normal):
        drawn = choice.loc + choice.scale * torch.from_numpy(rng.normal(size=(count, 1)))
        return drawn.numpy().reshape(count), choice.log_prob(drawn).exp().numpy().reshape(count)
    raise TypeError(f"Cannot draw actions from {type(choice).__name__}.")


def shown(features: tuple[str, ...], state: np.ndarray) -> dict[str, np.ndarray]:
    return {f"obs_{name}": state[:, index] for index, name in enumerate(features)}


def blind_to_the_rest(policy: Policy, features: tuple[str, ...]) -> Policy:
    """Run a candidate on whole states, giving it only the features."""
    return lambda state: policy(state[:, : len(features)])


@dataclass(frozen=True)
class Process:
    """`advance(state, action, rng)` gives the reward, the next state, and whether the episode has terminated."""

    features: tuple[str, ...]
    start: Draw
    advance: Callable[[np.ndarray, np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray, np.ndarray | bool]]
    logger: Policy
    horizon: int
    episodes: int

    def steps(self, policy: Policy, count: int, rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
        """The log's columns at each step, for the episodes that are still running."""
        episode, state = np.arange(count), self.start(count, rng)
        for step in range(self.horizon):
            action, propensity = act(policy, state, rng)
            reward, after, ended = self.advance(state, action, rng)
            terminated = np.broadcast_to(ended, len(episode))
            yield {
                "episode": episode,
                "step": np.full(len(episode), step),
                **shown(self.features, state),
                "action": action,
                "propensity": propensity,
                "reward": reward,
                "terminated": terminated,
                "truncated": ~terminated & (step + 1 == self.horizon),
            }
            episode, state = episode[~terminated], after[~terminated]

    def record(self, rng: np.random.Generator) -> pd.DataFrame:
        log = pd.concat(map(pd.DataFrame, self.steps(self.logger, self.episodes, rng)))
        return log.sort_values(["episode", "step"], ignore_index=True)

    def truth(self, policy: Policy) -> Truth:
        returns = np.zeros(TRUTH_EPISODES_PER_LOGGED * self.episodes)
        for columns in self.steps(policy, len(returns), np.random.default_rng(TRUTH_SEED)):
            returns[columns["episode"]] += columns["reward"]
        return Truth.mean_of(returns)


@dataclass(frozen=True)
class Table:
    """`expected(state, action)` gives the mean reward."""

    features: tuple[str, ...]
    draw: Draw
    expected: Callable[[np.ndarray, np.ndarray], np.ndarray]
    logger: Policy

    def record(self, state: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        """One row a state. Its reward is the mean, to which each problem adds its own kind of noise."""
        action, propensity = act(self.logger, state, rng)
        columns = {"action": action, "propensity": propensity, "reward": self.expected(state, action)}
        return pd.DataFrame(shown(self.features, state) | columns)

    def truth(self, policy: Policy) -> Truth:
        rng = np.random.default_rng(TRUTH_SEED)
        state = self.draw(TRUTH_ROWS, rng)
        return Truth.mean_of(self.expected(state, act(policy, state, rng)[0]))


def pose(
    world: Process | Table,
    log: pd.DataFrame,
    policies: dict[str, Policy],
    decidable: Collection[str] = (),
    tied: Collection[str] = (),
) -> Problem:
    """Work out the true values. A `tied` candidate has exactly the logger's value by construction, and shares it."""
    logger, candidates = world.truth(world.logger), {}
    for name, policy in policies.items():
        truth = logger if name in tied else world.truth(blind_to_the_rest(policy, world.features))
        candidates[name] = Candidate(policy, truth, name in decidable)
    return Problem(log, candidates, logger)
