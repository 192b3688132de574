"""A table with one row a step becomes `Episodes`."""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.names import listed, plain
from lit_ope.core.spaces import IS_BLANK
from lit_ope.sources.tables.blanks import choose_fills, fill_and_flag, read_rewards
from lit_ope.sources.tables.features import Feature, encode, read_actions
from lit_ope.sources.tables.grouping import group_rows, read_times
from lit_ope.sources.tables.other_columns import other_columns, read_groups
from lit_ope.sources.tables.roles import Roles, assign_roles, setting, without_next
from lit_ope.sources.tables.table import Table

ROUNDING = 1e-6


def episodes_from_table(table: Table, named: Roles, horizon: int | None = None) -> Episodes:
    roles = assign_roles(list(table.columns), named)
    used = "; ".join(f"{role} = {listed(roles[role])}" for role in sorted(roles) if roles[role])
    table.notes.append(f"Columns: {used}.")
    if (horizon or 1) > 1 and not any(roles[role] for role in ("episode", "step", "terminated", "truncated", "done")):
        raise InputError(
            f"each row is read as a one-step (bandit) episode, which has no horizon of {horizon}. If the rows are "
            "steps of one process, name its time column with --columns step=NAME. Otherwise leave --horizon out."
        )
    grouping = group_rows(table, roles, named)
    order = grouping.order
    if roles["episode"]:
        table = _naming_episodes(table, roles["episode"][0])

    rewards, grouping = read_rewards(table, roles, named, grouping)
    actions, action_count, action_names = None, None, tuple[str, ...]()
    if roles["action"] or roles["continuous_action"]:
        actions, action_count, action_names = read_actions(table, roles, order)
    log_probs = _log_probs(table, roles, order, discrete=action_count is not None)
    features = [Feature.of(table[name], name in roles["categorical"]) for name in roles["obs"]]
    if one_hot := [feature.column for feature in features if feature.categories]:
        table.notes.append(f"One-hot encoded, with their categories in natural order: {listed(one_hot)}.")
    raw = encode(features, [table[name] for name in roles["obs"]], order)
    fills, gaps, names = choose_fills(raw, [name for feature in features for name in feature.names], table.notes)
    final_observations = _final_observations(table, roles, features, order[grouping.offsets[1:] - 1])
    if final_observations is not None:  # it is unknown if it is wholly blank, or blank where no observation is
        blank = np.isnan(final_observations)
        final_observations = fill_and_flag(final_observations, fills, gaps)
        final_observations[blank.all(axis=1) | np.delete(blank, gaps, axis=1).any(axis=1)] = np.nan
    spelled = ((name, table[name].flag_words()) for name in roles["obs"] if name in names)
    outcome_ends = len(rewards) > len(grouping.endings) and not np.delete(rewards, grouping.offsets[1:] - 1).any()
    roles["group"], groups = read_groups(table, roles, "group" in named, grouping, actions)
    file_rows = np.minimum.reduceat(order, grouping.offsets[:-1])
    times = file_rows if named.get("time") else None
    if roles["time"]:
        times = read_times(table[roles["time"][0]], setting(named, "dates"))[order[grouping.offsets[:-1]]]
    exogenous = {name for feature in features if feature.column in roles["exogenous"] for name in feature.names}
    others = other_columns(table, roles, order)
    return Episodes(
        rewards=rewards,
        offsets=grouping.offsets,
        endings=grouping.endings,
        observations=fill_and_flag(raw, fills, gaps) if features else None,
        actions=actions,
        final_observations=final_observations,
        log_probs=log_probs,
        action_count=action_count,
        action_names=action_names,
        observation_names=names,
        fills=fills,
        flag_words=tuple((name, *words) for name, words in spelled if words),
        assumed_whole=grouping.assumed_whole and not outcome_ends,
        notes=tuple(table.notes),
        groups=groups,
        file_rows=file_rows if roles["episode"] else None,
        times=times,
        order_is_explained="time" in named,
        exogenous=tuple(index for index, name in enumerate(names) if name.removesuffix(IS_BLANK) in exogenous),
        **others,
    )


def _naming_episodes(table: Table, name: str) -> Table:
    """The same table, whose messages name a row's episode too."""
    ids, where = table.columns[name], table.where
    return replace(table, where=lambda row: f"{where(row)}, episode {ids[row].as_py()!r}")


def _log_probs(table: Table, roles: Roles, order: np.ndarray, discrete: bool) -> np.ndarray | None:
    log_probs = None
    if roles["propensity"]:
        column = table[roles["propensity"][0]]
        values = column.numbers(fix="To go without propensities, pass --columns propensity=.")
        column.require(values >= 0, f"If these are log-probabilities, pass --columns log_prob={column.name}.")
        column.require(values > 0, "A logged action cannot have had probability 0. Log more digits, or `log_prob`.")
        if discrete:  # a density may exceed 1
            column.require(values <= 1 + ROUNDING, "A discrete action's probability is at most 1. Give a fraction.")
        log_probs = np.log(values, out=values)
    if roles["log_prob"]:
        column = table[roles["log_prob"][0]]
        values = column.numbers(fix="To go without propensities, pass --columns log_prob=.")
        if discrete:
            column.require(values <= ROUNDING, f"If these are probabilities, pass --columns propensity={column.name}.")
        if log_probs is not None:
            fault = f"That is not the log of `{roles['propensity'][0]}`. Choose one with --columns log_prob=NAME."
            column.require(abs(values - log_probs) < 0.01, fault)
        log_probs = values
    return None if log_probs is None else log_probs[order]


def _final_observations(table: Table, roles: Roles, features: list[Feature], last: np.ndarray) -> np.ndarray | None:
    """`next_obs` on each episode's last row. On the others it only repeats the next row."""
    names = roles["next_obs"]
    if not names:
        return None
    if len(names) != len(features):
        raise InputError(
            f"there are {len(names)} next_obs columns ({listed(names)}) and {len(features)} obs columns. "
            "Give one for each, or go without them with --columns next_obs=."
        )
    by_name = {without_next(name): name for name in names}
    if by_name.keys() == {plain(feature.column) for feature in features}:
        names = [by_name[plain(feature.column)] for feature in features]
    final = encode(features, [table[name] for name in names], last, strict=False)
    final[np.isinf(final)] = np.nan
    return final
