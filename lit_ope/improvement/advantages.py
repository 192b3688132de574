"""Policy iteration in closed form, on advantages that are shrunk as far as the log's noise calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.evaluation.limits import Limit
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.regression import Regression
from lit_ope.improvement.choices import Choices
from lit_ope.improvement.effect_features import EffectFeatures
from lit_ope.improvement.effects import Effects
from lit_ope.improvement.improver import Improver, Lesson, Task, Teacher
from lit_ope.improvement.multipliers import Prices, multipliers_for
from lit_ope.nuisance.linear_model import move_weights

ITERATIONS = 6
RARITY = "(rarity)"  # an outcome of the teacher's own: how unlike the logged states a state is
MAX_LOOKAHEAD = 300  # steps


@dataclass(frozen=True, eq=False)
class Solution:
    """Attributes:
    coefficients: [terms, F], of the advantage that the policy maximises.
    totals: each outcome's expected total under that policy, by the teacher's own reckoning.
    """

    coefficients: np.ndarray
    totals: dict[str, float]


@dataclass(frozen=True, eq=False)
class Future:
    """What an action does to the next state's value, V = `state features` x w, for each outcome.

    Attributes:
        moves: [S, S], from w to the next state's expected value under the logger.
        maps: [outcomes, terms, F, S], from w to the coefficients of an action's effect on that.
        left: [horizon], the share of the logged steps after which so many steps are left.
    """

    moves: np.ndarray
    maps: np.ndarray
    left: np.ndarray


class AdvantageTeacher:
    """Fitted once. It then gives the best policy for any prices on the outcomes, in milliseconds."""

    def __init__(self, task: Task) -> None:
        self.study = study = task.evaluator.study
        self.linear = task.evaluator.fit({"linear"}).linear
        self.design = design = self.linear.design
        self.size = design.log.observation_dim if task.has_memory else study.spaces.observation_dim
        self.names = [
            study.source.reward_name,
            *(each.outcome for each in task.limits if each.outcome in design.log.outcomes),
        ]
        results = np.column_stack([design.log.rewards, *(design.log.outcomes[name] for name in self.names[1:])])
        if not study.one_step:
            self.names, results = [*self.names, RARITY], np.column_stack([results, _rarity(design.states_fit)])
        self.spreads = dict(zip(self.names, results.std(axis=0) + 1e-12, strict=True))
        self.averages = design.states_fit.fit(results)  # [S, outcomes]
        residuals = results - design.states_fit.features @ self.averages
        self.choices = Choices.fit(design, study.spaces, study.seed)
        self.effects = self._effects(residuals)
        self.immediate = np.array([self.effects.fit(each) for each in residuals.T])  # [outcomes, terms, F]
        self.some_states = design.states_fit.features[some_rows(design.log.steps, 200)]
        self.future = None if study.one_step else self._future()
        self.rows = some_rows(design.log.steps, BUDGET.learned if study.one_step else BUDGET.sampled)
        self.allowed = self.choices.at(design.log.features[self.rows])[1]
        self.features = self.effects.features[self.rows]
        self.weights = design.log.step_weights[self.rows]
        self.projection = None if study.one_step else _projection(design.states_fit.features[self.rows], self.weights)
        self._solved: dict[tuple[float, ...], Solution] = {}
        self.start = np.average(design.states_fit.features[design.log.offsets[:-1]], axis=0, weights=design.log.weights)

    def _effects(self, residuals: np.ndarray) -> Effects:
        log = self.design.log
        inputs, weights = log.features[:, : self.size], log.step_weights * self.choices.corrections
        simple = EffectFeatures.simple(inputs)
        first = Effects(self.choices, simple, simple(inputs), weights)
        variances = sum(first.prior(each)[0] / (each.var() + 1e-300) for each in residuals.T)
        importance = np.sqrt(np.reshape(np.asarray(variances)[1:], (2, -1)).sum(axis=0))
        count = int(np.clip(log.steps // 10, 20, 120 if self.study.one_step else 60))
        basis = simple.richer(inputs, importance, count, self.study.seed)
        return Effects(self.choices, basis, basis(inputs), weights)

    def _future(self) -> Future:
        design, log, study = self.design, self.design.log, self.study
        features, horizon = design.states_fit.features, min(study.model_horizon, MAX_LOOKAHEAD)
        following, last = np.roll(features, -1, axis=0), log.offsets[1:] - 1
        following[last] = np.nan_to_num(design.basis.of_states(np.nan_to_num(log.next_observations()[last])))
        left = np.bincount((study.horizon - 1 - log.timesteps).clip(0, horizon - 1), minlength=horizon) / log.steps
        is_last = np.zeros(log.steps, bool)
        if study.horizon <= MAX_LOOKAHEAD and self._tells_step():
            # The states say how many steps are left. Features blur that, so the backups run on past the horizon.
            is_last, left = log.timesteps + 1 >= study.horizon, np.eye(2 * horizon)[-1]
        following[log.terminal | is_last] = 0
        weights = np.where(is_last, 1, move_weights(log)) * log.step_weights
        moves = design.states_fit.weighted(weights).fit(following)
        surprises = following - features @ moves
        effects = replace(self.effects, weights=weights * self.choices.corrections)
        future = Future(study.gamma * moves, np.empty(0), left)
        # The prior suits the logger's own values. Those of a better policy have much the same shape.
        values = self._values(future, np.array([future.moves] * len(self.names)), self.averages.T)[1]
        moments = effects.moments(surprises)
        return replace(future, maps=study.gamma * np.array([effects.prior(surprises @ w)[1] @ moments for w in values]))

    def _tells_step(self) -> bool:
        steps = self.design.log.timesteps[:, None].astype(float)
        return bool(self.design.states_fit.residuals(steps).var() < 0.05 * steps.var())

    def _values(self, future: Future, moves: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[outcomes, S] each: w with all steps left, and after an average logged step. A runaway backup stops."""
        values, average = np.zeros((2, *rewards.shape))
        features = self.some_states
        first = features @ rewards.T
        size, centred = np.abs(first).max(axis=0) + first.std(axis=0) + 1e-12, features - features.mean(axis=0)
        bounds = size * discounted_steps(np.arange(len(future.left))[:, None] + 1, self.study.gamma)
        for share, bound in zip(future.left, len(features) * bounds**2, strict=True):
            average += share * values
            ahead = rewards + (moves @ values[..., None])[..., 0]
            is_tame = np.square(centred @ ahead.T).sum(axis=0) <= bound
            values = np.where(is_tame[:, None], ahead, values)
        return values, average

    def _table(self, features: np.ndarray, coefficients: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """[N, D, G]: the advantage of each choice."""
        terms = self.choices.terms
        effects = (features @ coefficients.T.astype(np.float32)).reshape(len(features), *terms.shape[:2])
        return np.where(allowed, (effects.swapaxes(0, 1) @ terms).swapaxes(0, 1), -np.inf)

    def solve(self, prices: Prices) -> Solution:
        """For the sum of the outcomes, each times its price."""
        key = tuple(prices.get(name, 0.0) for name in self.names)
        if key not in self._solved:
            self._solved[key] = self._solve(np.array(key))
        return self._solved[key]

    def _solve(self, weights: np.ndarray) -> Solution:
        advantages, future, terms = self.immediate, self.future, self.choices.terms
        coefficients = np.tensordot(weights, advantages, 1)
        for iteration in range(1 if future is None else ITERATIONS):
            if iteration:  # averaging the advantages so far keeps the iteration from swinging
                coefficients += (np.tensordot(weights, advantages, 1) - coefficients) * 2 / (iteration + 1)
            chosen = self._table(self.features, coefficients, self.allowed).argmax(axis=2)
            taken = terms[np.arange(len(terms)), :, chosen].reshape(len(chosen), -1).astype(np.float32)
            gains = np.column_stack(
                [(self.features @ each.T.astype(np.float32) * taken).sum(axis=1) for each in self.immediate]
            )
            if future is None or self.projection is None:
                break
            # For each term, how the policy's use of it projects on the features of the states.
            projected = np.hstack([self.projection @ (self.features * own[:, None]) for own in taken.T])
            moves = future.moves + projected @ future.maps.reshape(len(self.names), projected.shape[1], -1)
            values, average = self._values(future, moves, (self.averages + self.projection @ gains).T)
            advantages = self.immediate + (future.maps @ average[:, None, :, None])[..., 0]
        if future is None:
            totals = self.start @ self.averages + np.average(gains, axis=0, weights=self.weights)
        else:
            totals = values @ self.start
        return Solution(coefficients, dict(zip(self.names, totals.tolist(), strict=True)))

    def scale(self, outcome: str) -> float:
        """About the price at which an outcome matters as much as the reward."""
        return float(self.spreads[self.names[0]] / self.spreads[outcome])

    def prices(self, aims: Sequence[Limit] = (), caution: float = 0.0) -> Prices:
        """Those at which the best policy just keeps within the aims. `caution` is the price of a rare state."""
        fixed = {self.names[0]: float(self.study.direction)}
        fixed |= {RARITY: -caution * self.scale(RARITY)} if caution else {}
        binding = [each for each in aims if each.outcome not in fixed]
        return multipliers_for(binding, fixed, lambda prices: self.solve(prices).totals, self.scale)

    def targets(self, states: np.ndarray, solutions: Sequence[Solution]) -> list[np.ndarray]:
        """Each solution's `Lesson.targets` in these states."""
        features, (actions, allowed) = self.effects.basis(states[:, : self.size]), self.choices.at(states)
        found = []
        for solution in solutions:
            table = self._table(features, solution.coefficients, allowed)
            if self.study.spaces.discrete:
                found.append(np.full((len(states), self.study.spaces.action_features), -np.inf))
                found[-1][:, self.choices.values[0]] = table[:, 0]
            else:
                found.append(np.take_along_axis(actions, table.argmax(axis=2)[..., None], axis=2)[..., 0])
        return found

    def __call__(self, aims: Sequence[Limit]) -> Lesson:
        return self.lesson(self.prices(aims))

    def lesson(self, prices: Prices) -> Lesson:
        log: Episodes = self.linear.log
        chosen = log.sample(2 * BUDGET.learned, self.study.seed)
        states = self.linear.states.features[log.rows(chosen)]
        return Lesson(log.select(chosen), self.targets(states, [self.solve(prices)])[0])


def _rarity(states: Regression) -> np.ndarray:
    """[N]: the log of each state's leverage, where that is above the average."""
    leverages = np.einsum("nf,nf->n", states.features @ states.inverse, states.features)
    return np.log(leverages / leverages.mean()).clip(min=0)


def _projection(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[F, N]: from targets at these rows to their least-squares coefficients."""
    inverse = Regression(features, weights, np.zeros(len(features), int)).inverse
    return (inverse @ (features.T * weights)).astype(np.float32)


class AdvantageLearner(Improver):
    """Quick enough to cross-fit, and made for logs in which noise is what limits the gain."""

    folds = 4

    def teacher(self, task: Task) -> Teacher:
        return AdvantageTeacher(task)
