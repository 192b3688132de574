"""Choosing what a model remembers, from what it gets wrong on held-out episodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.functional.residual_checks import LEVEL, ResidualTest, hats
from lit_ope.nets.memory import CLOCK_KNOTS, Memory, Recall

ACTION_LAGS, DECAYS = (1, 2, 3, 5, 8), (0.6, 0.85, 0.96, 1.0)
MAX_INPUTS = 128  # that one option may add to a test
# Forgetting an earlier observation blurs a model. Forgetting an earlier action can reverse a verdict; it counts more.
FILTERING = 0.2
MAX_FORGOTTEN = 0.02


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a model gets wrong on some episodes, each predicted by a copy that never saw it.

    Attributes:
        log: those episodes, and `rows`, where their steps are in the whole log.
        errors: [N, 2 + D + J], of the `outcomes`, in their standard deviations.
        states, actions: [N, S] and [N, A], as the model reads them.
        effects: [N, K], where it is known, how the predicted reward depends on the action in each step's state.
    """

    log: Episodes
    rows: np.ndarray
    errors: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    effects: np.ndarray | None = None

    @classmethod
    def of(
        cls, log: Episodes, rows: np.ndarray, states: np.ndarray, actions: np.ndarray, errors: np.ndarray
    ) -> "Residuals":
        """From `errors` in the units of the `outcomes`."""
        real, following, moves = outcomes(log), log.next_observations(), slice(2, 2 + log.observation_dim)
        known = ~np.isnan(following).any(axis=1)
        spread = np.r_[real[:, :2].std(axis=0), np.zeros(log.observation_dim), real[:, moves.stop :].std(axis=0)]
        if known.any():  # a state that is drawn afresh has steps twice as variable as itself, and is then the scale
            spread[moves] = np.minimum(real[known, moves].std(axis=0), following[known].std(axis=0))
        errors = np.nan_to_num(errors / np.where(spread > 0, spread, np.inf))
        errors[~known, moves] = 0
        return cls(log, rows, errors, states, actions[:, : MAX_INPUTS // 2])

    @property
    def loss(self) -> float:
        """The mean unexplained share of the outcomes' variance."""
        return float(np.average(np.mean(self.errors**2, axis=1), weights=self.log.step_weights))

    @cached_property
    def clusters(self) -> np.ndarray:
        """[N]: independent units, or stretches of episodes where there are too few for a test."""
        log = self.log
        if log.units.max() >= 50:
            return log.units[log.episode_index]
        return np.cumsum(log.timesteps % 25 == 0) - 1

    def test(self, outcomes: slice = slice(None)) -> ResidualTest:
        predicted = self.log.rewards - self.errors[:, 0] * self.log.rewards.std()
        known = np.column_stack([self.states, self.actions, predicted])
        return ResidualTest(self.errors[:, outcomes], known, self.clusters, self.log.step_weights)

    def forms(self, option: Recall, inputs: np.ndarray, test: ResidualTest) -> Iterator[np.ndarray]:
        """Remembered `inputs` may matter by themselves, or by changing what the actions do."""
        inputs = test.unknown(inputs)  # or they would stand in for the state, in a product that the model lacks
        if self.effects is not None and option.acts:
            # The sharpest test: an earlier action does in this state what the present one does.
            each = inputs.reshape(len(inputs), max(option.action_lags, 1), -1)[..., : self.effects.shape[1]]
            yield (each * self.effects[:, None]).sum(axis=2)
        yield inputs
        if inputs.shape[1] * self.actions.shape[1] <= MAX_INPUTS:
            both = inputs[:, :, None] * (self.actions - self.actions.mean(axis=0))[:, None]
            yield both.reshape(len(inputs), -1)


def outcomes(log: Episodes) -> np.ndarray:
    """[N, 2 + D + J]: each step's reward, its ending, the observation's change or NaN, and its other outcomes."""
    return np.column_stack([log.rewards, log.terminal, log.next_observations() - log.features, log.outcome_rows])


class HasResiduals(Protocol):
    @property
    def memory(self) -> Memory: ...

    @property
    def residuals(self) -> Residuals: ...


M = TypeVar("M", bound=HasResiduals)


def with_memory(
    model: M, refit: Callable[[Recall], M], spaces: Spaces, least: float = 1.0, is_dear: bool = False
) -> tuple[M, float]:
    """The model with the memory that its errors call for, and the share of variance that yet more would explain.

    Earlier actions must explain `least` times the usual share to be remembered. A model that `is_dear` to refit does
    without earlier observations as long as it passes the check of its memory.
    """
    recall, forgotten = missing_memory(model.residuals, model.memory.recall, spaces, least)
    if is_dear and not recall.acts and forgotten <= MAX_FORGOTTEN:
        return model, forgotten
    for _ in range(2):  # a model with some memory may show that it needs more
        if recall == model.memory.recall:
            break
        model = refit(recall)
        recall, forgotten = missing_memory(model.residuals, recall, spaces, least)
        if forgotten <= MAX_FORGOTTEN:
            break
    return model, forgotten


def missing_memory(residuals: Residuals, recall: Recall, spaces: Spaces, least: float) -> tuple[Recall, float]:
    """`recall` with whatever else predicts the errors, and the largest share of variance that a part explains."""
    options, test, first = _options(residuals.log, spaces), residuals.test(), 0.0
    for _ in range(4):
        gains = {
            option: max(
                test.strength(each, LEVEL, least if option.acts else 1)
                for inputs in forms
                for each in residuals.forms(option, inputs, test)
            )
            for option, forms in options.items()
            if recall | option != recall
        }
        gains = {option: gain for option, gain in gains.items() if gain}
        if not gains:
            break
        best = next(option for option, gain in gains.items() if gain >= 0.7 * max(gains.values()))  # the simplest
        recall = recall | best
        first = first or max(gain * (FILTERING if option.observes else 1) for option, gain in gains.items())
        for inputs in list(residuals.forms(best, options[best][-1], test)):
            test.know(inputs)
        options = {option: options[option] for option in gains}
    return recall, first


def _options(log: Episodes, spaces: Spaces) -> dict[Recall, list[np.ndarray]]:
    """What could be remembered, simplest first, each with one or more forms [N, P] in which to test it."""
    longest = int(log.lengths.max())
    if longest == 1:
        return {}
    # The clock is first, since lags also reveal the early steps.
    position = log.timesteps / (longest - 1)
    found = {Recall(clock=longest): [hats(position, min(knots, longest)) for knots in (2, 6, CLOCK_KNOTS)]}
    options = [Recall(action_traces=(decay,)) for decay in DECAYS]
    options += [Recall(action_lags=lags) for lags in ACTION_LAGS if lags < longest]
    options += [Recall(observation_lags=lags) for lags in (1, 2)]
    options += [Recall(observation_traces=(decay,)) for decay in DECAYS[1:]]
    for option in options:
        if (memory := Memory(option, spaces)).size <= spaces.observation_dim + MAX_INPUTS:
            found[option] = [memory.of_log(log).features[:, spaces.observation_dim :]]
    return found
