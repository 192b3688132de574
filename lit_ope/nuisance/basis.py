"""Features of states and actions, for everything that is fitted in closed form."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.functional.regression import Regression
from lit_ope.nuisance.state_basis import TAME, StateBasis

STEPS_A_FEATURE, MAX_FEATURES = 35, 300


@dataclass(frozen=True, eq=False)
class ActionBasis:
    """Centred indicators of the commonest discrete actions, or a curve in each continuous dimension.

    Attributes:
        common: the actions that have an indicator; None for continuous actions.
        centre, scale: standardise the indicators, or the continuous actions.
        waves: how many cosines, of rising frequency, each continuous dimension gets beside its parabola.
    """

    common: np.ndarray | None
    centre: np.ndarray
    scale: np.ndarray
    waves: int = 0

    @classmethod
    def fit(cls, log: Episodes, count: int) -> "ActionBasis":
        actions = log.action_rows
        if log.action_count is None:
            return cls(None, actions.mean(axis=0, dtype=np.float64), actions.std(axis=0, dtype=np.float64) + 1e-12)
        logged, first, counts = np.unique(actions, return_index=True, return_counts=True)
        order = np.lexsort([first, -counts])[1 : count + 1]  # the constant stands for the commonest
        shares = counts[order] / len(actions)
        return cls(logged[order], shares, np.full(len(order), 0.5))

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """[N, features]."""
        if self.common is not None:
            return ((actions[:, None] == self.common) - self.centre) / self.scale
        scaled = (actions - self.centre) / self.scale
        waves = [np.cos(frequency * np.pi * ndtr(scaled)) for frequency in range(3, 3 + self.waves)]
        return np.column_stack([scaled, (scaled.clip(-TAME, TAME) ** 2 - 1) / 2, *waves])


@dataclass(frozen=True, eq=False)
class Basis:
    """The state's features, and the first of them times each feature of the action and of the remembered actions.

    Attributes:
        crossed: at most how many of the state's features are multiplied with the action's.
        remembered: the state's columns that hold earlier actions.
    """

    state: StateBasis
    action: ActionBasis
    crossed: int
    remembered: list[int]

    @classmethod
    def fit(cls, states: Episodes, remembered: list[int], seed: int) -> "Basis":
        count = max(min(states.steps // STEPS_A_FEATURE, MAX_FEATURES, BUDGET.solved // states.steps), 8)
        action = ActionBasis.fit(states, count // 2)
        actions = action(states.action_rows)
        following = np.where(np.diff(states.episode_index, append=-1), states.rewards, np.roll(states.rewards, -1))
        # Features should predict the outcomes, the logger's choice, and how the reward depends on that choice.
        surprise = states.rewards - states.rewards.mean()
        some = actions[:, :8] - actions[:, :8].mean(axis=0)
        targets = [states.rewards, following, states.terminal, some, some * surprise[:, None]]
        for outcome in states.outcomes.values():
            targets += [outcome, some * (outcome - outcome.mean())[:, None]]
        state = StateBasis.fit(
            states.features, np.column_stack(targets), max(count // 2, states.observation_dim + 1), seed
        )
        if states.action_count is None:
            action = replace(action, waves=_useful_waves(states, state, action))
        width = max(action(states.action_rows[:1]).shape[1], 1)
        return cls(state, action, max((count - state.needed) // width, 1), remembered)

    def with_state(self, state: StateBasis) -> "Basis":
        return replace(self, state=state)

    def of_states(self, states: np.ndarray) -> np.ndarray:
        features = self.state(states)
        modifiers = features[:, 1 : min(self.crossed, 8)]
        return np.column_stack([features, _products(states[:, self.remembered], modifiers)])

    def of_pairs(self, state_features: np.ndarray, action_features: np.ndarray, *more: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [state_features, _products(action_features, state_features[:, : min(self.crossed, len(self.state))]), *more]
        )


def _useful_waves(states: Episodes, state: StateBasis, action: ActionBasis) -> int:
    """The fewest waves that predict held-out rewards about as well as any."""
    rows = some_rows(states.steps, BUDGET.learned)
    features, rewards = state.first(min(state.needed, 32))(states.features[rows]), states.rewards[rows, None]
    folds, losses = np.arange(len(rewards)) * 4 // len(rewards), {}
    for waves in (0, 2, 6):
        actions = replace(action, waves=waves)(states.action_rows[rows])
        pairs = np.column_stack([features, _products(actions, features[:, :4])])
        losses[waves] = np.square(Regression(pairs, np.ones(len(pairs)), folds).residuals(rewards)).mean()
    return next(waves for waves, loss in losses.items() if loss <= (1 + 4 / len(rewards)) * min(losses.values()))


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first.T[:, None] * second.T[None]).reshape(-1, len(first)).T
