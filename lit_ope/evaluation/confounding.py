"""Signs in the log that the logger acted on something that also moves the outcome, and that the models do not read."""

import numpy as np
from scipy.stats import rankdata

from lit_ope.evaluation.study import Study
from lit_ope.functional.residual_checks import LEVEL, ResidualTest, hats
from lit_ope.nuisance.memory import Residuals

SPARE_COLUMN = (
    "The column `{}` predicts both the action and the outcome. If it was known before the action, add it to --columns "
    "obs=, or to time= if it is a date. If it came afterwards, add it to outcomes= or ignore=."
)
DRIFT = (
    "The actions and the outcomes both drift along the file, so a change over time may pass for an effect. If the rows "
    "are in time order, pass --columns time=row. If their order means nothing, pass --columns time=."
)
HIDDEN_TRAIT = (
    "Something that the log leaves out seems to drive both the actions and the outcomes of an episode: its later "
    "actions predict its earlier outcomes. Log the propensities, or whatever the logger acted on."
)


def confounding_objections(study: Study, residuals: Residuals) -> tuple[str, ...]:
    """To any estimate from the model that left these `residuals`, and that logged propensities do not protect."""
    log = study.episodes
    if study.randomised or not residuals.actions.any():  # the logger read nothing at all
        return ()
    rows, outcomes = residuals.rows, residuals.test()
    actions = _action_test(residuals, residuals.states)

    def confounds(values: np.ndarray) -> bool:
        return any(outcomes.strength(each, 5 * LEVEL) and actions.strength(each, 5 * LEVEL) for each in _bases(values))

    step_columns = [column[rows] for column in (log.rewards, *np.atleast_2d(log.action_rows.T))]
    found = [
        SPARE_COLUMN.format(name)
        for name, values in log.spare.items()
        if not any(_determines(column, values[rows]) for column in step_columns) and confounds(values[rows])
    ]
    if not found and (position := _positions(study)) is not None and confounds(position[log.episode_index[rows]]):
        found.append(DRIFT)
    if not study.one_step and log.observation_dim and _has_hidden_trait(residuals, actions):
        found.append(HIDDEN_TRAIT)
    return tuple(found)


def _positions(study: Study) -> np.ndarray | None:
    """[E]: where each episode is in the file, unless the user has explained that order or it is a sort."""
    log = study.source
    position = np.arange(len(log)) if log.file_rows is None else np.minimum.reduceat(log.file_rows, log.offsets[:-1])
    # A sort of the steps by their reward puts the episodes in the order of their least or their greatest one.
    extremes = [extreme.reduceat(log.rewards, log.offsets[:-1]) for extreme in (np.minimum, np.maximum)]
    keys = [log.returns(), log.lengths, *extremes, *np.atleast_2d(log.action_rows[log.offsets[:-1]].T)]
    if log.order_is_explained or any(_is_sorted(key[np.argsort(position)]) for key in keys):
        return None
    return position[study.order].astype(float)


def _is_sorted(values: np.ndarray) -> bool:
    """Whether they nearly always change in one direction, or come in long runs. So they do in a sort within groups."""
    rises, falls = np.count_nonzero(np.diff(values) > 0), np.count_nonzero(np.diff(values) < 0)
    shares = np.unique(values, return_counts=True)[1] / len(values)
    if_shuffled = (1 - shares @ shares) * (len(values) - 1)
    return bool(min(rises, falls) < max(rises, falls) / 2 or 0 < rises + falls < if_shuffled / 4)


def _action_test(residuals: Residuals, *known: np.ndarray) -> ResidualTest:
    observations = residuals.log.features.astype(np.float64)  # the square of a timestamp is beyond float32
    inputs = np.column_stack([observations, (observations - observations.mean(axis=0)) ** 2, *known])
    return ResidualTest(residuals.actions[:, :8], inputs, residuals.clusters, residuals.log.step_weights)


def _has_hidden_trait(residuals: Residuals, actions: ResidualTest) -> bool:
    """An action cannot cause an earlier outcome, so if its surprise predicts one, they have a cause in common."""
    log = residuals.log

    def later(values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(values, axis=0)
        sums = totals[log.offsets[1:] - 1][log.episode_index] - totals
        return sums / np.sqrt(log.lengths.max() - log.timesteps)[:, None]

    # A misfit of the logging policy says a little about the next state, so that has to be predicted well.
    states = residuals.test(slice(2, None))
    states.least = 0.01 + 0.05 * (1 - states.residuals.var(axis=0)).clip(0, 1)
    rewards = residuals.test(slice(1))
    rewards.least += 0.002 * rewards.residuals.var()
    # The model's memory may have soaked up the trait, so for the reward the surprises come from the observations alone.
    tests = (states, actions), (rewards, _action_test(residuals))
    return any(test.strength(later(each.residuals / each.roots), LEVEL / 4) for test, each in tests)


def _bases(values: np.ndarray) -> list[np.ndarray]:
    """Features of a column: its commonest categories, or curves of several kinds of detail in its ranks."""
    if values.dtype.kind != "f":
        levels, counts = np.unique(values, return_counts=True)
        return [(values[:, None] == levels[np.argsort(-counts)[:30]]).astype(float)]
    ranks = rankdata(np.nan_to_num(values, nan=-np.inf)) / len(values)
    return [np.column_stack([hats(ranks, count), np.isnan(values)]) for count in (2, 6, 30)]


def _determines(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `second` only restates `first`: it is in step with it, or the same wherever `first` repeats."""
    order = np.argsort(first, kind="stable")
    repeats, steps = np.diff(first[order]) == 0, np.diff(np.nan_to_num(second[order]))
    if repeats.mean() > 0.9:
        return not steps[repeats].any()
    return bool((steps >= 0).all() or (steps <= 0).all())
