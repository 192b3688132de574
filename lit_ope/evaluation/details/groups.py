"""Values within groups of episodes."""

from dataclasses import dataclass, replace

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.estimate import Estimate, withheld
from lit_ope.core.names import indices_of, label, listed
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.estimators.means import MEAN
from lit_ope.evaluation.ladder import Assessment, run
from lit_ope.evaluation.study import MIN_UNITS

MAX_LEVELS = 30
BLANK = "(blank)"


@dataclass(frozen=True, eq=False)
class Group:
    """The episodes whose first row has one `level` of a `column`."""

    column: str
    level: str
    members: np.ndarray  # [E], bool


def groups_by(log: Episodes, column: str) -> list[Group]:
    schema, firsts = log.schema.or_numbered(log.observation_dim), log.offsets[:-1]
    features = {
        name: each for each in schema.features for name in (each.names if each.kind == "vector" else [each.column])
    }
    offered = [*features, *log.spare]
    if (place := indices_of([column], offered)[0]) is None:
        raise InputError(
            f"--by {column}: the log has no such observation or spare column. Give one of {listed(offered)}."
        )
    name = offered[place]
    if name in log.spare:
        values, names = log.spare[name][firsts], log.spare_names.get(name, ())
    else:
        feature, names = features[name], features[name].labels
        values = schema.decode(log.features[firsts])[feature][:, feature.names.index(name) if feature.size > 1 else 0]
        if feature.kind == "category":
            values = np.nan_to_num(values, nan=-1).astype(int)
        elif feature.kind == "date" or feature.digits:
            known, values = _ranks(values)
            shown = feature.values(known[:, None])
            names = tuple(map(str, shown.astype("datetime64[D]") if feature.kind == "date" else shown))
    levels = _quartiles(values, names) if values.dtype.kind == "f" else _categories(values, names, column)
    return [Group(column, level, members) for level, members in levels.items() if members.any()]


def _ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each one's place among them. A blank stays NaN."""
    known = np.unique(values[~np.isnan(values)])
    return known, np.where(np.isnan(values), np.nan, np.searchsorted(known, values))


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


def group_estimate(case: Case, found: Assessment, group: Group) -> Estimate:
    """From the headline's estimator, which is handed the group's episodes alone."""
    if found.doubts or found.estimator is None:
        return withheld(found.doubts[0])
    case = replace(case, members=group.members)
    if len(np.unique(case.units)) < MIN_UNITS:
        return withheld(f"The group has fewer than {MIN_UNITS} independent episodes to test on.")
    estimate = run(MEAN if case.study.on_policy else found.estimator, case)
    return estimate if estimate.supported else withheld(estimate.objections[0])
