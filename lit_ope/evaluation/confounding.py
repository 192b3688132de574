"""Signs in the log that the logger acted on something that also moves the outcome, and that the models do not read."""

import numpy as np
from scipy.stats import rankdata

from lit_ope.core.episodes import Episodes
from lit_ope.evaluation.study import Study
from lit_ope.functional.residual_checks import LEVEL, ResidualTest, hats
from lit_ope.nuisance.memory import Residuals

SPARE_COLUMN = (
    "The column `{}` predicts both the action and the outcome. If it was known before the action, add it to --columns "
    "obs=, or to time= if it is a date. If it came afterwards, add it to ignore=."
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
    if log.log_probs is not None and np.ptp(log.log_probs) <= 1e-6:  # the logger read nothing at all
        return ()
    rows, outcomes = residuals.rows, residuals.test()
    # A model's memory may have soaked up a hidden trait, so the actions are predicted from the observations alone.
    known = np.column_stack([residuals.log.features, residuals.log.features**2])
    actions = ResidualTest(residuals.actions[:, :8], known, residuals.clusters)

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
    if not study.one_step and _has_hidden_trait(residuals.log, actions.residuals, outcomes):
        found.append(HIDDEN_TRAIT)
    return tuple(found)


def _positions(study: Study) -> np.ndarray | None:
    """[E]: where each episode is in the file, unless the user has explained that order or it is a sort."""
    log = study.source
    position = np.arange(len(log)) if log.file_rows is None else log.file_rows
    keys = [log.returns(), log.lengths, *np.atleast_2d(log.action_rows[log.offsets[:-1]].T)]
    if log.order_is_explained or any(_is_sorted(key[np.argsort(position)]) for key in keys):
        return None
    return position[study.order].astype(float)


def _is_sorted(values: np.ndarray) -> bool:
    """Whether they nearly always change in one direction, or come in long runs. So they do in a sort within groups."""
    rises, falls = np.count_nonzero(np.diff(values) > 0), np.count_nonzero(np.diff(values) < 0)
    shares = np.unique(values, return_counts=True)[1] / len(values)
    if_shuffled = (1 - shares @ shares) * (len(values) - 1)
    return bool(min(rises, falls) < max(rises, falls) / 2 or 0 < rises + falls < if_shuffled / 4)


def _has_hidden_trait(log: Episodes, surprises: np.ndarray, outcomes: ResidualTest) -> bool:
    """An action cannot cause an earlier outcome, so if its surprise predicts one, they have a cause in common."""
    totals = np.cumsum(surprises, axis=0)
    later = totals[log.offsets[1:] - 1][log.episode_index] - totals
    outcomes.least[1] = np.inf  # an episode that ends has no later actions
    outcomes.least[2:] *= 5  # a misfit of the logging policy says a little about the next state
    outcomes.least[0] += 0.002 * np.mean(outcomes.residuals[:, 0] ** 2)
    return outcomes.strength(later / np.sqrt(log.lengths.max() - log.timesteps)[:, None], LEVEL / 4) > 0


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
