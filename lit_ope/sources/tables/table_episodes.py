"""A table with one row a step becomes `Episodes`."""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.names import listed, plain
from lit_ope.core.schema import Feature, Schema
from lit_ope.sources.fillers import without_fillers
from lit_ope.sources.tables.actions import read_actions
from lit_ope.sources.tables.blanks import blanks_note, read_rewards
from lit_ope.sources.tables.eligibility import closing_columns, open_actions, require_open
from lit_ope.sources.tables.features import encode, feature_of
from lit_ope.sources.tables.grouping import SEQUENTIAL, Grouping, group_rows, read_times
from lit_ope.sources.tables.other_columns import other_columns, read_groups, read_weights
from lit_ope.sources.tables.propensities import read_log_probs
from lit_ope.sources.tables.roles import SETTINGS, Roles, assign_roles, setting, without_next
from lit_ope.sources.tables.table import Table
from lit_ope.sources.tables.totals import refuse_totals


def episodes_from_table(table: Table, named: Roles, horizon: int | None = None) -> Episodes:
    roles = assign_roles(list(table.columns), named)
    refuse_totals(table, roles["reward"][0])
    first_note = len(table.notes)
    grouping = group_rows(table, roles, named)  # it may change the roles
    used = "; ".join(f"{role} = {listed(roles[role])}" for role in sorted(roles) if roles[role])
    table.notes.insert(first_note, f"Columns: {used}.")
    if (horizon or 1) > 1 and not any(roles[role] for role in SEQUENTIAL):
        raise InputError(
            f"each row is read as a one-step (bandit) episode, which has no horizon of {horizon}. If the rows are "
            "steps of one process, name its time column with --columns step=NAME. Otherwise leave --horizon out."
        )
    if roles["episode"]:
        table = _naming_episodes(table, roles["episode"][0])
    results = {}
    for name in roles["reward"] + roles["outcomes"]:
        results[name], grouping = read_rewards(table, name, setting(named, "blank_reward"), grouping)
    unknown = np.isnan(sum(results.values(), np.zeros(len(grouping.order))))
    results = {name: np.nan_to_num(values) for name, values in results.items()}
    weights = read_weights(table, roles, grouping)
    log = _episodes(table, roles, named, grouping, results.pop(roles["reward"][0]), weights)
    if results:
        log = replace(log, outcomes=results)
    if closing := closing_columns(log):
        log = replace(log, notes=(*log.notes, *closing))
    if unknown.any():
        from lit_ope.sources.lost_outcomes import without_lost_outcomes

        return without_lost_outcomes(log, unknown, weights)
    if weights is not None:
        log = replace(log if weights.all() else log.select(np.flatnonzero(weights)), weights=weights[weights > 0])
    if not (roles["terminated"] or roles["truncated"] or roles["done"]):
        return log
    streams = None if grouping.streams is None else grouping.streams[np.asarray(log.file_rows)[log.offsets[:-1]]]
    return without_fillers(log, streams, setting(named, "fillers"))


def _episodes(
    table: Table, roles: Roles, named: Roles, grouping: Grouping, rewards: np.ndarray, weights: np.ndarray | None
) -> Episodes:
    order, firsts, lasts = grouping.order, grouping.offsets[:-1], grouping.offsets[1:] - 1
    actions, action_count, action_names = None, None, tuple[str, ...]()
    if roles["action"] or roles["continuous_action"]:
        actions, action_count, action_names = read_actions(table, roles, order)
    roles["group"], groups = read_groups(table, roles, "group" in named, grouping, actions)
    stated = {role: names for role, names in (roles | {key: named.get(key, []) for key in SETTINGS}).items() if names}
    features = tuple(feature_of(table[name], name in roles["categorical"]) for name in roles["obs"])
    if roles["eligible"]:
        require(action_count is not None, "--columns eligible= is for discrete actions.")
        taken, indices = np.unique(np.asarray(actions), return_inverse=True)
        labels = tuple(action_names[action] if action_names else str(action) for action in taken)
        features += (Feature(roles["eligible"][0], "eligible", labels, len(labels)),)
        require_open(table[roles["eligible"][0]], features[-1], order, indices)
    schema = Schema(features, action_names=action_names, roles=stated)
    raw = encode(schema, [table[feature.column] for feature in features], order)
    schema = schema.measured(raw)
    if one_hot := [feature.column for feature in features if feature.kind == "category"]:
        table.notes.append(f"One-hot encoded, with their categories in natural order: {listed(one_hot)}.")
    if schema.gaps:
        table.notes.append(blanks_note(raw, schema))
    times = np.minimum.reduceat(order, firsts) if named.get("time") else None
    if roles["time"]:
        times = read_times(table[roles["time"][0]], setting(named, "dates"))[order[firsts]]
    exogenous = [own for feature, own in schema.places.items() if feature.column in roles["exogenous"]]
    places = [*range(len(schema.raw_names)), *schema.gaps]
    step_weights = None if weights is None else np.repeat(weights, np.diff(grouping.offsets))
    log_probs = read_log_probs(table, schema, order, None if action_count is None else actions, step_weights)
    others = other_columns(table, roles, order)
    outcome_ends = len(rewards) > len(lasts) and not np.delete(rewards, lasts).any()
    return Episodes(
        rewards=rewards,
        offsets=grouping.offsets,
        endings=grouping.endings,
        observations=schema.filled(raw) if features else None,
        actions=actions,
        final_observations=_final_observations(table, roles["next_obs"], schema, order[lasts]),
        log_probs=log_probs,
        action_count=action_count,
        schema=schema,
        table=Table(table.columns, decimal=table.decimal),
        assumed_whole=grouping.assumed_whole and not outcome_ends,
        notes=tuple(table.notes),
        groups=groups,
        file_rows=order,
        times=times,
        order_is_explained="time" in named,
        exogenous=tuple(i for i, place in enumerate(places) if any(own.start <= place < own.stop for own in exogenous)),
        **others,
    )


def _naming_episodes(table: Table, name: str) -> Table:
    """The same table, whose messages name a row's episode too."""
    ids, where = table.columns[name], table.where
    return replace(table, where=lambda row: f"{where(row)}, episode {ids[row].as_py()!r}")


def _final_observations(table: Table, names: list[str], schema: Schema, last: np.ndarray) -> np.ndarray | None:
    """`next_obs` on each episode's last row. On the others it only repeats the next row."""
    if not names:
        return None
    if schema.eligible:  # what was open after the last step is not logged, so the last row's stands in
        finals = _final_observations(table, names, schema.without_eligible(), last)
        start, places = (
            schema.places[schema.eligible].start,
            open_actions(table[schema.eligible.column], schema.eligible),
        )
        return np.insert(np.asarray(finals), [start] * schema.eligible.size, places[last], axis=1)
    if len(names) != len(schema.features):
        raise InputError(
            f"there are {len(names)} next_obs columns ({listed(names)}) and {len(schema.features)} obs columns. "
            "Give one for each, or go without them with --columns next_obs=."
        )
    by_name = {without_next(name): name for name in names}
    if by_name.keys() == {plain(feature.column) for feature in schema.features}:
        names = [by_name[plain(feature.column)] for feature in schema.features]
    raw = encode(schema, [table[name] for name in names], last, strict=False)
    blank, final = np.isnan(raw), schema.filled(raw)
    # It is unknown if it is wholly blank, or blank where no observation is.
    final[blank.all(axis=1) | np.delete(blank, list(schema.gaps), axis=1).any(axis=1)] = np.nan
    return final
