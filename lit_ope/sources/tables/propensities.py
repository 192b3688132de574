"""A table's propensities, as the log-probability of each logged action."""

import numpy as np
from scipy.special import chdtrc

from lit_ope.core.errors import InputError
from lit_ope.core.names import label, listed
from lit_ope.core.schema import Schema
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.table import Table

ROUNDING = 1e-6
LOGGED = "logged"
DOUBT, PROOF = 8.0, 20.0  # by how much another reading's chi-squared must be lower, to ask and to take it


def read_log_probs(
    table: Table, schema: Schema, order: np.ndarray, discrete: np.ndarray | None, weights: np.ndarray | None
) -> np.ndarray | None:
    """[N]. `discrete` [N] are the actions, if they are discrete, and `weights` [N] those of the steps."""
    log_probs = None
    if name := schema.column_of("propensity"):
        column = table[name]
        values = _probabilities(table, column, schema, order, discrete, weights)
        if not values.all():
            fix = "A logged action cannot have had probability 0. Log more digits, or `log_prob`."
            column.fail(int(order[values.argmin()]), fix)
        log_probs = np.log(values)
    if other := schema.column_of("log_prob"):
        column = table[other]
        values = column.numbers(fix="To go without propensities, pass --columns log_prob=.")
        if discrete is not None:
            column.require(values <= ROUNDING, f"If these are probabilities, pass --columns propensity={other}.")
        if log_probs is not None and (differs := abs(values[order] - log_probs) >= 0.01).any():
            fix = f"That is not the log of `{name}`. Choose one with --columns log_prob=NAME."
            column.fail(int(order[differs.argmax()]), fix)
        log_probs = values[order]
    return log_probs


def _probabilities(
    table: Table,
    column: Column,
    schema: Schema,
    order: np.ndarray,
    actions: np.ndarray | None,
    weights: np.ndarray | None,
) -> np.ndarray:
    if column.is_vector and actions is not None:
        rows = column.vectors().astype(np.float64)
        is_whole = (abs(rows.sum(axis=1) - 1) < 0.02) & (rows.min(axis=1) >= 0) & (rows.shape[1] == actions.max() + 1)
        column.require(is_whole & (not schema.action_names), "Give the logged action's probability alone.")
        return rows[order, actions]
    values = column.numbers(fix="To go without propensities, pass --columns propensity=.")
    column.require(values >= 0, f"If these are log-probabilities, pass --columns log_prob={column.name}.")
    if actions is None:  # a density may exceed 1
        return values[order]
    column.require(values <= 1 + ROUNDING, "A discrete action's probability is at most 1. Give a fraction.")
    values, arms = values[order], np.flatnonzero(np.bincount(actions))
    labels = [schema.action_names[arm] if schema.action_names else str(arm) for arm in arms]
    subject = schema.column_of("propensity_of")
    if subject is None and len(arms) == 2:
        subject = _subject(column, values, actions == arms[1], labels, weights)
    if subject in (None, LOGGED):
        return values
    if len(arms) != 2 or label(subject) not in labels:
        raise InputError(
            f"--columns propensity_of= takes `{LOGGED}`, or one of two actions. They are {listed(labels)}."
        )
    table.notes.append(
        f"`{column.name}` is read as the probability of the action `{subject}` on every row. If it is that of the "
        f"logged action, pass --columns propensity_of={LOGGED}."
    )
    return np.where(actions == arms[labels.index(label(subject))], values, 1 - values)


def _subject(
    column: Column, values: np.ndarray, second: np.ndarray, labels: list[str], weights: np.ndarray | None
) -> str:
    """Whose probability the values are. In causal inference it is the treatment's, also on untreated rows."""
    if (values == 1).all():  # placeholders
        return LOGGED
    readings = {LOGGED: np.where(second, values, 1 - values), labels[1]: values, labels[0]: 1 - values}
    misfits = {name: _miscalibration(each, second, weights) for name, each in readings.items()}
    best = min(misfits, key=misfits.__getitem__)
    if misfits[LOGGED] < 2 * misfits[best] + DOUBT:
        return LOGGED
    if chdtrc(3, misfits[best]) > 0.01 and sorted(misfits.values())[1] > misfits[best] + PROOF:
        return best
    raise InputError(
        f"`{column.name}` fits the actions better as the probability of `{best}` than as that of each logged action. "
        f"Pass --columns propensity_of={best} or propensity_of={LOGGED}."
    )


def _miscalibration(predicted: np.ndarray, happened: np.ndarray, weights: np.ndarray | None) -> float:
    """A score test's chi-squared, on three degrees of freedom, of whether events have the `predicted` probabilities."""
    if (predicted == ~happened).any():
        return np.inf
    errors = (happened - predicted) * (1 if weights is None else weights)
    scores = errors[:, None] * np.column_stack([np.ones(len(errors)), predicted - 0.5, abs(predicted - 0.5)])
    totals = scores.sum(axis=0)
    return float(totals @ np.linalg.pinv(scores.T @ scores, rcond=1e-9) @ totals)
