"""Choosing what the models remember, from what a model without memory gets wrong on held-out episodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.stats import kurtosis, skew

from lit_ope.core.episodes import Episodes
from lit_ope.data.transitions import Transitions
from lit_ope.functional.residual_checks import ResidualTest, hats
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.nets.dynamics_net import MEMBERS
from lit_ope.nets.memory import CLOCK_KNOTS, Memory, Recall

TESTED_STEPS = 40_000
LEVEL = 2e-3  # of each test; about twenty are made
ACTION_LAGS, DECAYS = (1, 2, 3, 5, 8), (0.6, 0.85, 0.96, 1.0)
MAX_REMEMBERED, MAX_PRODUCTS, MAX_ROUNDS = 64, 48, 4
# Forgetting an earlier observation blurs a model. Forgetting an earlier action can reverse a verdict; it counts more.
FILTERING = 0.2
# Past observations double the state of a wide log, and rollouts then drift. They must explain this much to be worth it.
WIDE_GAIN = 0.2


def tested_episodes(log: Episodes, seed: int) -> np.ndarray:
    """The episodes that `Residuals` are taken on."""
    return log.sample(TESTED_STEPS, seed)


@dataclass(frozen=True, eq=False)
class Residuals:
    """What the simulators get wrong on a sample of episodes, each from the member that never saw it.

    Attributes:
        chosen: the episodes' indices in the log, and `log`, those episodes.
        errors: [N, 2 + D], of the reward, the ending and the observation's step, in their standard deviations.
        known: [N, F], the states, the actions and the predictions.
        actions: [N, A], as the model reads them.
        noise: [N, D], the errors of the continuous steps, and NaN where a column took none.
    """

    chosen: np.ndarray
    log: Episodes
    errors: np.ndarray
    known: np.ndarray
    actions: np.ndarray
    noise: np.ndarray

    @classmethod
    @torch.no_grad()
    def of(cls, dynamics: DynamicsEnsemble, states: Episodes, log: Episodes) -> "Residuals":
        chosen, net = tested_episodes(log, dynamics.seed), dynamics.net
        rows = log.rows(chosen)
        steps, member = (
            Transitions.of(states).take(torch.from_numpy(rows)),
            dynamics.folds(log)[log.episode_index[rows]],
        )
        parts = []
        for part in torch.arange(len(rows)).split(2048):
            batch = steps.take(part.expand(MEMBERS, -1))
            predicted = net(inputs := net.inputs(batch.observations, batch.actions))
            rewards, ends = (
                net.standardize_reward.inverse(predicted.reward),
                dynamics.ending_chance(inputs, batch.next_observations),
            )
            each = torch.cat([rewards[..., None], ends[..., None], net.expected(batch.observations, predicted)], dim=-1)
            parts.append(each[member[part.numpy()], torch.arange(len(part))])
        before, after = (x[:, : dynamics.observed] for x in (steps.observations, steps.next_observations))
        outcomes = torch.column_stack([steps.rewards, steps.terminal, after - before]).double().numpy()
        expected = torch.cat(parts).double().numpy() - np.pad(before.numpy(), ((0, 0), (2, 0)))
        # A state that is drawn afresh has steps twice as variable as itself. Its own spread is then the fair scale.
        spread = np.minimum(outcomes.std(axis=0), np.r_[np.inf, np.inf, after.double().std(dim=0, correction=0)])
        errors = (outcomes - expected) / np.where(spread > 0, spread, np.inf)
        errors[~steps.has_next.numpy(), 2:] = 0
        actions = net.actions(steps.actions).double().numpy()[:, :MAX_REMEMBERED]
        expected[:, 1] = 0  # the chance of an ending may have read the next state
        known = np.column_stack([steps.observations, actions, expected])
        return cls(
            chosen,
            log.select(chosen),
            errors,
            known,
            actions,
            np.where(dynamics.targets(steps)[2], errors[:, 2:], np.nan),
        )

    @cached_property
    def clusters(self) -> np.ndarray:
        """[N]: independent units, or stretches of episodes where there are too few for a test."""
        log = self.log
        if log.units.max() >= 50:
            return log.units[log.episode_index]
        return np.cumsum(log.timesteps % 25 == 0) - 1

    def test(self) -> ResidualTest:
        return ResidualTest(self.errors, self.known, self.clusters)

    def strength(self, test: ResidualTest, inputs: np.ndarray) -> float:
        """What `inputs` add to the prediction, by themselves or by changing what the actions do."""
        return max(test.strength(each, LEVEL) for each in self.alone_and_crossed(inputs))

    def alone_and_crossed(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        yield inputs
        if inputs.shape[1] * self.actions.shape[1] <= 2 * MAX_PRODUCTS:
            both = (inputs - inputs.mean(axis=0))[:, :, None] * (self.actions - self.actions.mean(axis=0))[:, None]
            yield both.reshape(len(inputs), -1)

    @property
    def lumpy(self) -> bool:
        """Whether a step that is mostly noise is far from normal: skewed, heavy-tailed, or in two humps."""
        for column in self.noise.T:
            noise = column[~np.isnan(column)]
            if len(noise) > 0.1 * len(column) and noise.var() > 0.1:
                margin = 20 / np.sqrt(len(noise))
                if abs(skew(noise)) > 0.5 + margin or not -1.4 < kurtosis(noise) < 2 + margin:
                    return True
        return False


def choose_recall(
    residuals: Residuals, dynamics: DynamicsEnsemble, places: np.ndarray | None, wide: bool
) -> tuple[Recall, float]:
    """What to add to the model's memory, most useful first, and the largest share of variance that a part explains.

    `places` are the episodes' places in the log, where those may matter.
    """
    log, spaces, recall = residuals.log, dynamics.spaces, dynamics.net.memory.recall
    longest, options = int(log.lengths.max()), []
    if spaces.action_features <= MAX_REMEMBERED // 2:
        options += [Recall(action_lags=lags) for lags in ACTION_LAGS if lags < longest]
        options += [Recall(action_traces=(decay,)) for decay in DECAYS]
    if spaces.observation_dim <= MAX_REMEMBERED:
        options += [Recall(observation_lags=lags) for lags in (1, 2)]
        options += [Recall(observation_traces=(decay,)) for decay in DECAYS[1:]]
    unplaced = np.zeros(len(log))
    clock = Recall(clock=longest)  # first, since lags also reveal the early steps, and it is the simpler way
    blocks = {clock: [hats(log.timesteps / max(longest - 1, 1), min(n, longest)) for n in (2, 6, CLOCK_KNOTS)]}
    blocks |= {
        option: [memory.of_log(log, unplaced).features[:, spaces.observation_dim :]]
        for option in options
        if (memory := Memory(option, spaces)).size <= spaces.observation_dim + 2 * MAX_REMEMBERED
    }
    if places is not None:
        blocks[Recall(order=True)] = [hats(places[residuals.chosen][log.episode_index], n) for n in (2, 8)]

    test, first = residuals.test(), 0.0
    test.least[1:] *= 5 if wide else 1  # a small model misfits such a log, and any extra input helps it a little
    for _ in range(MAX_ROUNDS):
        gains = {
            option: max(residuals.strength(test, inputs) for inputs in each)
            for option, each in blocks.items()
            if recall | option != recall
        }
        gains = {option: gain for option, gain in gains.items() if not (wide and option.observes and gain < WIDE_GAIN)}
        if not (most := max(gains.values(), default=0)):
            break
        best = next(option for option, gain in gains.items() if gain >= 0.9 * most)  # the simplest of the near-best
        recall = recall | best
        first = first or max(gain * (FILTERING if option.observes else 1) for option, gain in gains.items())
        for inputs in residuals.alone_and_crossed(blocks[best][-1]):
            test.know(inputs)
    return recall, first
