"""Values within groups of episodes."""

from dataclasses import dataclass, replace

import numpy as np

from lit_ope.core.checks import checked
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.estimate import Estimate, withheld
from lit_ope.core.names import label, listed, places
from lit_ope.core.spaces import Spaces
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.decision import Assessment, most_precise
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.estimators.weighted import Weighted, weighted_supported
from lit_ope.functional.importance import Weights
from lit_ope.functional.weight_checks import weighted_estimate

MAX_LEVELS, MIN_UNITS = 30, 10
BLANK = "(blank)"


@dataclass(frozen=True, eq=False)
class Group:
    """The episodes whose first row has one `level` of a `column`. `observed`: whether models see that column."""

    column: str
    level: str
    members: np.ndarray  # [E], bool
    observed: bool


def groups_by(log: Episodes, column: str) -> list[Group]:
    spaces, firsts = Spaces(log.observation_dim).named_as(log), log.offsets[:-1]
    features = spaces.observation_names[: spaces.raw_dim] or tuple(f"obs_{i}" for i in range(log.observation_dim))
    offered = [*dict.fromkeys(name.partition("=")[0] for name in features), *log.spare]
    if (place := places([column], offered)[0]) is None:
        raise InputError(
            f"--by {column}: the log has no such observation or spare column. Give one of {listed(offered)}."
        )
    name = offered[place]
    if name in log.spare:
        values, names = log.spare[name][firsts], log.spare_names.get(name, ())
    elif name in features:
        values, names = log.features[firsts, index := features.index(name)], ()
        if index in spaces.gap_columns:
            values = np.where(log.features[firsts, spaces.raw_dim + spaces.gap_columns.index(index)], np.nan, values)
        names = next((words[1:] for words in log.flag_words if words[0] == name), ())
    else:
        own = [index for index, feature in enumerate(features) if feature.startswith(f"{name}=")]
        hot, names = log.features[firsts][:, own], tuple(features[index].partition("=")[2] for index in own)
        values = np.where(hot.any(axis=1), hot.argmax(axis=1), -1)
    levels = _quartiles(values, names) if values.dtype.kind == "f" else _categories(values, names, column)
    return [Group(column, level, members, name not in log.spare) for level, members in levels.items() if members.any()]


def _categories(codes: np.ndarray, names: tuple[str, ...], column: str) -> dict[str, np.ndarray]:
    present = np.unique(codes)
    require(
        len(present) <= MAX_LEVELS and bool(names),
        f"--by {column}: it has too many levels, {len(present):,}, and the limit is {MAX_LEVELS}. Merge the rare ones.",
    )
    return dict(sorted((names[code] if code >= 0 else BLANK, codes == code) for code in present))


def _quartiles(values: np.ndarray, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Four ranges, or the values themselves where there are no more than four."""
    known = values[~np.isnan(values)]
    tops = np.unique(known)
    tops = tops if len(tops) <= 4 else np.unique(np.quantile(known, [0.25, 0.5, 0.75, 1], method="lower"))
    levels: dict[str, np.ndarray] = {}
    for bottom, top in zip([-np.inf, *tops], tops, strict=False):
        members = (values > bottom) & (values <= top)
        ends = (names[int(x)] if names else label(f"{x:.6g}") for x in (values[members].min(), top))
        level = " to ".join(dict.fromkeys(ends))
        levels[level] = levels.get(level, False) | members
    return levels | {BLANK: np.isnan(values)}


def group_estimate(candidate: Candidate, found: Assessment, group: Group) -> Estimate:
    """Its terms, where it has any, are those of the group's episodes."""
    study, members = candidate.study, group.members
    if found.doubts:
        return withheld(found.doubts[0])
    if len(np.unique(study.episodes.units[members])) < MIN_UNITS:
        return withheld(f"The group has fewer than {MIN_UNITS} independent episodes.")
    estimate = withheld("No estimator that passed its checks can be split by this column. Add it to --columns obs=.")
    if usable := weighted_supported(found.estimates):
        whole, weights = (
            usable[name := most_precise(usable)],
            candidate.models.weighting.weights(candidate, name == "dpe"),
        )
        chosen, estimator = np.flatnonzero(members), BY_NAME["pdwis" if name == "mc" else name]
        assert isinstance(estimator, Weighted)
        own = Weights(
            study.observed.select(chosen), weights.log_ratios[study.observed.rows(chosen)], study.cut[members]
        )
        estimate = weighted_estimate(estimator.terms(own, candidate, chosen), own, study.gamma, study.seed).widened(
            *whole.beyond_terms
        )
    simulated = found.estimates.get(MODEL.name)
    if not estimate.supported and simulated and simulated.supported and group.observed and not study.one_step:
        estimate = replace(checked(candidate.models.simulator.model(candidate, members), MODEL.checks), terms=None)
    return study.within_rewards(estimate) if estimate.supported else withheld(estimate.objections[0])
