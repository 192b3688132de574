"""A policy's actions for rows that have none yet."""

from typing import Any

import numpy as np
import torch

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.names import FLAG_WORDS, indices_of, listed
from lit_ope.core.policy import History, Policy, batch_rows, draw
from lit_ope.core.spaces import Spaces


@torch.no_grad()
def actions_for(policy: Policy, rows: Episodes, spaces: Spaces | None) -> np.ndarray:
    """[N, ...]. A policy with memory is shown the table's earlier actions, or its own where the table has none."""
    size = batch_rows(spaces.action_count if spaces else None)
    if policy.markov:
        batches = np.array_split(np.arange(rows.steps), rows.steps // size + 1)
        return np.concatenate([_drawn(policy(History.at(rows, batch)), len(batch)) for batch in batches if len(batch)])
    taken, places, parts = _taken(rows, spaces), [], []
    for episodes in np.array_split(np.arange(len(rows)), min(len(rows) * policy.context // size + 1, len(rows))):
        steps = rows.offsets[episodes]
        history = History.at(rows, steps)
        while len(steps):
            chosen = _drawn(policy(history), len(steps))
            places.append(steps)
            parts.append(chosen)
            if taken is not None:
                chosen = np.where(np.isnan(taken[steps]), chosen, taken[steps]).astype(chosen.dtype)
            going_on = steps + 1 < rows.offsets[rows.episode_index[steps] + 1]
            if len(steps := steps[going_on] + 1):
                given = chosen[going_on], rows.rewards[steps - 1].astype(np.float32), rows.features[steps]
                actions, rewards, observations = map(torch.from_numpy, given)
                history = history[torch.from_numpy(going_on)].advance(actions, rewards, observations, policy.context)
    return np.concatenate(parts)[np.argsort(np.concatenate(places))]


def _drawn(decision: Any, count: int) -> np.ndarray:
    if hasattr(decision, "columns") and decision.shape[1] > 1:  # a column of probabilities for each action
        chosen = torch.multinomial(torch.tensor(decision.to_numpy(float)), 1)[:, 0]
        decision = decision.columns.to_numpy()[chosen]
    actions = np.asarray(draw(decision))
    require(actions.shape[:1] == (count,), f"the policy returned the shape {list(actions.shape)} for {count} rows.")
    require(actions.dtype.kind != "f" or bool(np.isfinite(actions).all()), "the policy returned NaN or infinity.")
    return actions


def _taken(rows: Episodes, spaces: Spaces | None) -> np.ndarray | None:
    """[N, ...]: the actions that the table holds, with NaN where it has none."""
    columns = [rows.table[name] for name in rows.schema.roles["action"]]
    if not columns or spaces is None:
        return None
    if not spaces.discrete:
        amounts = [each.vectors(gaps=True) if each.is_vector else each.numbers(gaps=True) for each in columns]
        return np.column_stack(amounts)[rows.file_rows]
    codes, labels = columns[0].labels(gaps=True)
    names = [name if spaces.action_names else str(FLAG_WORDS.get(name.lower(), name)) for name in labels.to_pylist()]
    found = indices_of(names, spaces.action_labels, loose=str.casefold)
    indices = np.array([*(-1 if index is None else index for index in found), np.nan])[codes]
    columns[0].require(indices != -1, f"Give one of the log's actions, or none: {listed(spaces.action_labels)}.")
    return indices[rows.file_rows]
