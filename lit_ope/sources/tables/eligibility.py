"""Which actions were open on each row."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_ope.core.episodes import Episodes
from lit_ope.core.names import indices_of, label, listed
from lit_ope.core.schema import Feature
from lit_ope.core.spaces import Spaces
from lit_ope.sources.tables.column import Column, is_list

MAX_LEVELS = 30
EXPECTED = 25  # a level rules an action out if it has none of it, where its share would give this many


def open_actions(column: Column, feature: Feature) -> np.ndarray:
    """[N, labels]: 1 where a row's cell names the action. It is a list, or text such as `none|discount`."""
    if is_list(column.cells.type):
        joined = pc.binary_join(column.cells.cast(pa.list_(pa.string())), "|")
        codes, cells = Column(column.name, joined, column.where).distinct()
    else:
        codes, cells = column.distinct()
    table = np.zeros((len(cells) + 1, len(feature.labels)))
    for row, cell in enumerate(cells.to_pylist()):
        names = [label(part.strip("\"' ")) for part in _parts(str(cell), feature.labels)]
        table[row, [index for index in indices_of(names, feature.labels, str.casefold) if index is not None]] = 1
    return table[codes]


def _parts(cell: str, labels: tuple[str, ...]) -> list[str]:
    if "|" in cell or cell in labels:
        return cell.split("|")
    return re.split(r"[,;]|(?<=['\"]) (?=['\"])", cell.strip("[](){} "))


def require_open(column: Column, feature: Feature, rows: np.ndarray, taken: np.ndarray | None = None) -> None:
    """Each of these `rows` needs an open action, and the one that was `taken` there, by its label's index, is one."""
    places = open_actions(column, feature)[rows]
    if not (some := places.any(axis=1)).all():
        column.fail(int(rows[some.argmin()]), f"No action is eligible there. Name some of {listed(feature.labels)}.")
    if taken is not None and not (allowed := places[np.arange(len(rows)), taken]).all():
        action = feature.labels[taken[allowed.argmin()]]
        column.fail(int(rows[allowed.argmin()]), f"Yet the logged action is `{action}`. Mend one of the two.")


def closing_columns(log: Episodes) -> list[str]:
    """A sentence for each column without a role that seems to rule an action out."""
    if log.action_count is None or not 1 < log.action_count <= MAX_LEVELS or log.schema.column_of("eligible"):
        return []
    found, shares = [], np.bincount(log.action_rows, minlength=log.action_count) / log.steps
    for name, values in log.spare.items():
        if len(np.unique(values[:1000])) > MAX_LEVELS:
            continue
        levels, codes = np.unique(values, return_inverse=True)
        if len(levels) > MAX_LEVELS:
            continue
        counts = np.bincount(codes * len(shares) + log.action_rows, minlength=len(levels) * len(shares))
        counts = counts.reshape(len(levels), -1)
        closed = (counts == 0) & (counts.sum(axis=1, keepdims=True) * shares >= EXPECTED)
        # A result of the action, such as its cost, has no level at which every action occurs.
        if closed.any() and (counts[:, shares > 0] > 0).all(axis=1).any():
            level, action = np.argwhere(closed)[0]
            words = log.spare_names.get(name)
            shown = words[int(levels[level])] if words and levels[level] >= 0 else label(levels[level])
            found.append(
                f"The action {listed([Spaces.of(log).action_labels[action]])} never occurs where {listed([name])} is "
                f"{listed([shown])}. If it is not allowed there, list each row's open actions in a column, and pass "
                "--columns eligible=NAME."
            )
    return found
