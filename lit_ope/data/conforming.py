"""A log in the encoding of a model that was trained on another."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lit_ope.core.blanks import rearranged
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.names import action_labels, feature_indices, listed, shares_labels
from lit_ope.core.spaces import Spaces


def with_columns_of(log: Episodes, target: Spaces) -> Episodes:
    """The same steps with the columns and fills of `target`. If those agree, `log` itself."""
    own = Spaces.of(log)
    differs = (own.observation_names, own.fills) != (target.observation_names, target.fills)
    if not differs or (found := feature_indices(target, own)) is None:
        return log
    observations, finals = (
        x if x is None else rearranged(torch.from_numpy(x), found, own, target).numpy()
        for x in (log.observations, log.final_observations)
    )
    if finals is not None and log.final_observations is not None:
        finals[np.isnan(log.final_observations).any(axis=1)] = np.nan
    return replace(
        log,
        observations=observations,
        final_observations=finals,
        observation_names=target.observation_names,
        fills=target.fills,
        exogenous=tuple(index for index, place in enumerate(found) if place in log.exogenous),
        origin=log.source_fingerprint,
    )


def conformed(log: Episodes, target: Spaces) -> Episodes:
    """The same steps with the columns, fills and action indices of `target`. If those agree, `log` itself."""
    own, log, changes = Spaces.of(log), with_columns_of(log, target), dict[str, Any]()
    if own.action_names != target.action_names and (own.action_ids or shares_labels(target, own)):
        index = {name: place for place, name in enumerate(action_labels(target))}
        labels = action_labels(own)
        unknown = [labels[action] for action in np.unique(log.action_rows) if labels[action] not in index]
        require(not unknown, f"the log has actions that the model has never seen: {listed(unknown)}.")
        changes |= {"actions": np.array([index.get(name, 0) for name in labels])[log.action_rows]}
        changes |= {name: getattr(target, name) for name in ("action_count", "action_names", "action_ids")}
    return replace(log, **changes, origin=log.source_fingerprint) if changes else log


def is_its_log(log: Episodes, target: Spaces, fingerprint: str) -> bool:
    """Whether `log` is the one that a model was trained on, perhaps with its columns in another order."""
    if log.source_fingerprint == fingerprint:
        return True
    names = log.observation_names
    reordered = names != target.observation_names and sorted(names) == sorted(target.observation_names)
    return (
        reordered
        and log.action_names == target.action_names
        and conformed(log, target.with_plain_ids()).fingerprint == fingerprint
    )
