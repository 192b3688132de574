"""Signs in the log that the logger acted on something that also moves the outcome, and that the models do not read."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import rankdata

from lit_ope.core.episodes import Episodes
from lit_ope.evaluation.fitted.history import LEVEL
from lit_ope.functional.residual_checks import ResidualTest, hats

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

TIME_WORDS = {"date", "day", "time", "timestamp", "hour", "week", "month", "year", "period", "at", "id", "index", "row"}
MAX_LEVELS = 30


class Confounding:
    def __init__(self, models: "FittedModels") -> None:
        self.models, self.study, self.log = models, models.study, models.study.episodes

    @cached_property
    def possible(self) -> bool:
        """False where the logged propensities show that the logger read nothing but the observation."""
        log = self.log
        if self.study.on_policy or log.log_probs is None:
            return not self.study.on_policy
        return bool(np.ptp(log.log_probs) > 1e-6)

    @cached_property
    def places(self) -> np.ndarray | None:
        """[E]: each episode's place in the file, from 0 to 1, which stands for its date.

        It is None where the file was sorted by the return, or by a spare column that may be an outcome. Models that
        read such a place would be told the result.
        """
        log = self.log
        order = np.arange(len(log)) if log.file_rows is None else np.argsort(log.file_rows)
        firsts = log.offsets[:-1][order]
        spare = [x[firsts] for name, x in log.spare.items() if x.dtype.kind == "f" and not _names_time(name)]
        if any(map(_sorted, [log.returns()[order], log.lengths[order], *spare])):
            return None
        return np.argsort(order) / max(len(log) - 1, 1)

    @cached_property
    def objections(self) -> tuple[str, ...]:
        """They hold for every estimate that is not weighted by logged propensities."""
        log = self.log
        if not self.possible or log.actions is None or not (self.study.one_step or self.models.simulates):
            return ()
        if log.log_probs is None and self.places is not None and log.action_count is not None:
            firsts = log.actions[log.offsets[:-1]][np.argsort(self.places)]
            if len(log) >= 30 and 0 < np.count_nonzero(np.diff(firsts)) < len(np.unique(firsts)):
                return (
                    "The rows come in blocks of one action. If that is their order in time, the action cannot be told "
                    "from the date. If you sorted them, shuffle them.",
                )
        found = tuple(
            f"The column `{name}` predicts both the action and the outcome. If it was known before the action, add it "
            "to --columns obs=. If it came afterwards, add it to ignore=."
            for name, values in log.spare.items()
            if not self._is_the_order(values) and self._confounds(values)
        )
        if not self.study.one_step and self._hidden_trait():
            found += (
                "Something that the log leaves out seems to drive both the actions and the outcomes of an episode: its "
                "later actions predict its earlier outcomes. Log the propensities, or whatever the logger acted on.",
            )
        return found

    @cached_property
    def _tests(self) -> tuple[np.ndarray, ResidualTest]:
        """The tested rows, and the test of their outcomes."""
        log = self.log
        if not self.study.one_step:
            residuals = self.models.simulators.small.residuals
            return log.rows(residuals.chosen), residuals.test()
        outcomes, inputs = self.models.outcomes, self.models.logging_policy.inputs
        known = np.column_stack([inputs, self.models.logging_policy.residuals, outcomes.fit.held_out])
        errors = outcomes.residuals[:, None] / outcomes.fit.scale
        return np.arange(log.steps), ResidualTest(errors, known, log.units[log.episode_index])

    def _predicts_actions(self, inputs: np.ndarray, rows: np.ndarray, clusters: np.ndarray) -> bool:
        logger = self.models.logging_policy
        return ResidualTest(logger.residuals[rows], logger.inputs[rows], clusters).strength(inputs, 0.01) > 0

    def _is_the_order(self, values: np.ndarray) -> bool:
        """Whether a column, such as a date, only repeats the place in the log, which the models already read."""
        log = self.log
        if self.places is None or values.dtype.kind != "f":
            return False
        return _sorted(values[log.offsets[:-1]][np.argsort(self.places)])

    def _confounds(self, values: np.ndarray) -> bool:
        rows, outcomes = self._tests
        log, values = self.log, values[rows]
        if any(_determines(column[rows], values) for column in (log.rewards, *np.atleast_2d(log.action_rows.T))):
            return False  # it only restates the action or the reward
        return any(
            outcomes.strength(inputs, 0.02) and self._predicts_actions(inputs, rows, outcomes.clusters)
            for inputs in _bases(values)
        )

    def _hidden_trait(self) -> bool:
        """An action cannot cause an earlier outcome, so if it predicts one, they have a cause in common."""
        residuals = self.models.simulators.plain.residuals
        sample, rows, test = residuals.log, self.log.rows(residuals.chosen), residuals.test()
        past = _means(sample, np.column_stack([residuals.actions[:, :8], residuals.errors[:, 0]]))[0]
        if not test.strength(past, LEVEL):
            return False
        surprises = [self.models.logging_policy.residuals[rows]]
        if self.models.simulators.recall.past:  # memory has soaked up part of the trait, so look without it too
            surprises.append(self._plain_action_residuals(rows))
        test.residuals[:, 1] = 0  # an episode that ends has no later actions
        test.know(self.models.simulators.small.states.features[rows])
        # One at a time: their difference is a function of later states, which an earlier outcome does cause.
        return any(test.strength(_means(sample, each)[1], LEVEL) for each in surprises)

    def _plain_action_residuals(self, rows: np.ndarray) -> np.ndarray:
        residuals = self.models.simulators.plain.residuals
        observations = self.log.features[rows]
        known = np.column_stack([observations, observations**2])
        return ResidualTest(residuals.actions[:, :8], known, residuals.clusters).residuals


def _means(log: Episodes, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of `values` [N, K] over each episode's earlier steps, and over its later ones."""
    values = values - values.mean(axis=0)
    before = np.cumsum(values, axis=0) - values
    before -= before[log.offsets[:-1]][log.episode_index]
    after = np.add.reduceat(values, log.offsets[:-1])[log.episode_index] - before - values
    left = log.lengths[log.episode_index] - log.timesteps - 1
    return before / np.maximum(log.timesteps, 1)[:, None], after / np.maximum(left, 1)[:, None]


def _bases(values: np.ndarray) -> list[np.ndarray]:
    """Features of a spare column: its commonest categories, or a line and a curve in its ranks."""
    if values.dtype.kind != "f":
        levels, counts = np.unique(values, return_counts=True)
        return [(values[:, None] == levels[np.argsort(-counts)[:MAX_LEVELS]]).astype(float)]
    ranks = rankdata(np.nan_to_num(values, nan=-np.inf)) / len(values)
    return [np.column_stack([hats(ranks, count), np.isnan(values)]) for count in (2, 6)]


def _determines(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `second` is a function of `first`: in step with it, or the same wherever `first` repeats."""
    order = np.argsort(first, kind="stable")
    repeats = np.diff(first[order]) == 0
    if repeats.mean() > 0.9:
        return bool((np.diff(np.nan_to_num(second[order]))[repeats] == 0).all())
    return _sorted(second[order])


def _sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _names_time(name: str) -> bool:
    return bool(TIME_WORDS & set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())))
