"""Rows of totals, which spreadsheets add below the data or between its groups."""

from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from lit_ope.core.errors import InputError
from lit_ope.sources.tables.table import Table

TOTAL = r"(?i)^\s*(.* )?((sub-?)?totals?|sum|summe|gesamt(summe|ergebnis)?|somme|totaal|totale)\s*:?\s*$"
EDGE = 3  # rows, at either end of the table
FIX = "That looks like a row of totals. Remove it."


def refuse_totals(table: Table, reward: str | None) -> None:
    """Such a row is known by a label that no other has, or by a reward that is the sum of those above it."""
    suspects = []
    for column in map(table.__getitem__, table.columns):
        if not column.is_text or not column.matches(TOTAL).any():
            continue
        codes, words = column.distinct()
        labelled = np.append(pc.match_substring_regex(words, TOTAL).to_numpy(zero_copy_only=False), False)
        for row in np.flatnonzero(labelled[codes]).tolist():
            at_edge = min(row, len(table) - 1 - row) < EDGE
            if at_edge and np.count_nonzero(codes == codes[row]) == 1:
                column.fail(row, f"{FIX} If it is data, give it another label.")
            suspects.append(row)
    if reward is None:
        return
    rewards = np.zeros(1)
    with suppress(InputError):  # a bad cell is reported when the rewards are read
        rewards = np.nan_to_num(table[reward].numbers(gaps=True), posinf=0, neginf=0)
    for row in [*suspects[:1], len(rewards) - 1]:
        above = rewards[:row]
        is_sum = len(above) >= 5 and np.isclose(rewards[row], above.sum(), rtol=1e-4, atol=0)
        if is_sum and abs(rewards[row]) > 3 * np.abs(above).max():
            table[reward].fail(row, f"It is the sum of the rows above. {FIX}")
