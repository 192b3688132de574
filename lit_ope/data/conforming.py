"""A log in the encoding of a model that was trained on another."""

from dataclasses import replace

import numpy as np
import torch

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.in_graph import rearranged
from lit_ope.core.names import listed
from lit_ope.core.spaces import Spaces


def with_columns_of(log: Episodes, target: Spaces) -> Episodes:
    """The same steps with the columns and fills of `target`. If those agree, `log` itself."""
    own = Spaces.of(log)
    differs = (own.observation_names, own.schema.fills) != (target.observation_names, target.schema.fills)
    if not differs or (found := target.schema.places_in(own.schema)) is None:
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
        schema=replace(log.schema, features=target.schema.features, fills=target.schema.fills, gaps=target.schema.gaps),
        exogenous=tuple(index for index, place in enumerate(found) if place in log.exogenous),
        origin=log.source_fingerprint,
    )


def conformed(log: Episodes, target: Spaces) -> Episodes:
    """The same steps with the columns, fills and action indices of `target`. If those agree, `log` itself."""
    own, log = Spaces.of(log), with_columns_of(log, target)
    if own.action_names == target.action_names or not (own.action_ids or target.shares_labels(own)):
        return log
    index = {name: place for place, name in enumerate(target.action_labels)}
    labels = own.action_labels
    unknown = [labels[action] for action in np.unique(log.action_rows) if labels[action] not in index]
    require(not unknown, f"the log has actions that the model has never seen: {listed(unknown)}.")
    return replace(
        log,
        actions=np.array([index.get(name, 0) for name in labels])[log.action_rows],
        action_count=target.action_count,
        schema=replace(log.schema, action_names=target.action_names, action_ids=target.schema.action_ids),
        origin=log.source_fingerprint,
    )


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
