"""Candidates that are columns of the log: `column:NAME` holds probabilities, and `actions:NAME` holds actions."""

from typing import Any

import numpy as np

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.names import FLAG_WORDS, indices_of, listed
from lit_ope.core.policy import History, LoggedProbabilities, Policy
from lit_ope.core.spaces import Spaces

POINTER = "If it holds the candidate's actions, give actions:{}."
ROUNDING = 1e-6  # a float32 softmax can pass 1 by this much


def column_probabilities(name: str, episodes: Episodes) -> LoggedProbabilities:
    values = np.asarray(episodes.columns[_find(name.strip(), episodes)], np.float64)
    pointer = POINTER.format(name)
    faults = [
        (~np.isfinite(values), "Fill in the candidate's probability of the logged action."),
        (values < 0, "A probability cannot be negative. If these are logarithms, give their exponentials."),
    ]
    if episodes.action_count is not None:
        faults.append((values > 1 + ROUNDING, "The actions are discrete, so give probabilities from 0 to 1."))
    for bad, fix in faults:
        if bad.any():
            row = int(bad.argmax())
            where = (
                f"row {row} (episode {episodes.episode_index[row]}, step {episodes.timesteps[row]}, counting from 0)"
            )
            raise InputError(f"column:{name}: {where} holds {values[row]:g}. {fix} {pointer}")
    if episodes.action_count == 2 and np.isin(values, (0, 1)).all():
        # A candidate's choice follows from the observation. Whether the logger happened to agree with it does not.
        implied = np.where(values == 1, episodes.action_rows, 1 - episodes.action_rows)
        require(
            _unexplained(episodes, values) >= _unexplained(episodes, implied) / 2,
            f"column:{name}: it does not look like the candidate's probability of each logged action. {pointer}",
        )
    return LoggedProbabilities(values)


class RowActions(Policy):
    """A candidate that is known only by its action on each row of the file."""

    logged_only = True

    def __init__(self, actions: np.ndarray, markov: bool) -> None:
        self.actions, self.markov = actions, markov

    def __call__(self, history: History) -> Any:
        assert history.rows is not None
        return self.actions[history.rows.numpy()]


def column_actions(name: str, log: Episodes) -> RowActions:
    from lit_ope.sources.tables.actions import amounts

    require(log.table is not None and log.actions is not None, f"actions:{name}: the log is no table of actions.")
    names, wanted = list(log.table.columns), [name] if name in log.table.columns else name.split("+")
    found = indices_of(wanted, names)
    require(None not in found, f"actions:{name}: the log has no such column. It has {listed(names)}.")
    columns = [log.table[names[index]] for index in found if index is not None]
    if log.action_count is None:
        actions = targets = amounts(columns)
    else:
        codes, labels = columns[0].labels()
        words, logged = labels.to_pylist(), Spaces.of(log).action_labels
        spelled = [*words, *(str(FLAG_WORDS.get(word.lower())) for word in words)]
        require(
            any(index is not None for index in indices_of(spelled, logged, loose=str.casefold)),
            f"actions:{name}: it holds {listed(words)}, and the log's actions are {listed(logged)}.",
        )
        actions, targets = np.array(words)[codes], codes[:, None] == np.arange(min(len(words), 32))
    # The column may come from a rule with memory, which the estimators for Markov policies would misjudge.
    return RowActions(actions, log.steps == len(log) or _unexplained(log, targets[log.file_rows]) < 0.1)


def _unexplained(log: Episodes, targets: np.ndarray) -> float:
    """The share of the variance of `targets` [N, ...] that a forest cannot tell from held-out observations."""
    from sklearn.ensemble import ExtraTreesRegressor

    rows = some_rows(log.steps, 2 * BUDGET.sampled)
    inputs, targets = np.column_stack([log.features[rows], np.ones(len(rows))]), targets[rows].astype(float).squeeze()
    if len(rows) < 50 or not targets.var(axis=0).sum():
        return float(len(rows) < 50)
    grown = np.random.default_rng(0).random(len(rows)) < 0.8
    forest = ExtraTreesRegressor(10, min_samples_leaf=2, random_state=0).fit(inputs[grown], targets[grown])
    return float(
        np.square(forest.predict(inputs[~grown]) - targets[~grown]).mean(axis=0).sum() / targets.var(axis=0).sum()
    )


def _find(name: str, episodes: Episodes) -> str:
    if name in episodes.columns:
        return name
    matches = [column for column in episodes.columns if column.casefold() == name.casefold()]
    if len(matches) == 1:
        return matches[0]
    if episodes.table is not None and indices_of([name], list(episodes.table.columns)) != [None] and not matches:
        raise InputError(f"column:{name}: that column holds no probabilities. {POINTER.format(name)}")
    if not episodes.columns:
        raise InputError(f"column:{name}: the log has no spare numeric columns. Give a table with this column.")
    raise InputError(
        f"column:{name}: the log has no numeric column of exactly that name. "
        f"Give one of: {', '.join(matches or episodes.columns)}."
    )
