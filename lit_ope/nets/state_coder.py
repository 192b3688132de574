"""Observations as a dynamics model reads and predicts them.

A next observation is not always a small step from the last. It may be one of a few states that repeat (levels), and a
column may stick where it is or land exactly on a value such as 0 (atoms).
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.nets.layers import Standardizer

MAX_LEVELS, MAX_ATOMS = 1024, 8
MIN_REPEATS = 10
SAMPLE = 200_000
EXACT = "donot_use_mm_for_euclid_dist"


def find_structure(observations: np.ndarray, following: np.ndarray, atom_share: float) -> dict[str, Any]:
    """The arguments of a `StateCoder`, as plain values. Rows of `following` may be NaN.

    A value is an atom if a column lands on it in `atom_share` of the steps on which it changes.
    """
    known = np.flatnonzero(~np.isnan(following).any(axis=1))
    known = known[:: len(known) // SAMPLE + 1]
    before, after = observations[known], following[known]
    seen, changes = np.concatenate([before, after]), before != after
    most = min(MAX_LEVELS, changes.any(axis=1).sum() // MIN_REPEATS)
    columns = [int(c) for c in np.flatnonzero(changes.any(axis=0)) if len(np.unique(seen[:, c])) <= most]
    levels = np.unique(seen[:, columns], axis=0) if columns else seen[:0]
    # A count that moves a little at a time is learned far better as a step than as a table of all its values.
    counts = len(columns) <= 2 and len(levels) > 4 * MAX_ATOMS and not (levels % 1).any()
    # A set point that is drawn afresh and then held has few values too, but no other episode arrives at them.
    arrivals = changes[:, columns].any(axis=1).sum()
    if len(levels) > min(most, arrivals // MIN_REPEATS) or counts:
        columns, levels = [], seen[:0]
    atoms, sticks = [], []
    for column in range(observations.shape[1]):
        free = column not in columns and bool(changes[:, column].any())
        values, repeats = np.unique(after[changes[:, column] & free, column], return_counts=True)
        whole = len(values) > MAX_ATOMS and not (values % 1).any()
        common = repeats >= max(MIN_REPEATS, atom_share * repeats.sum())
        common[1:-1] &= not whole  # rounding gives a count's inner values
        atoms.append(values[common][np.argsort(-repeats[common])[:MAX_ATOMS]].tolist())
        sticks.append(bool(free and 1 - changes[:, column].mean() >= atom_share))
    return {"columns": columns, "levels": levels.tolist(), "atoms": atoms, "sticks": sticks}


class StateCoder(nn.Module):
    """Levelled `columns` are one categorical variable over `levels`. Each other column takes a step, or an atom."""

    levels: Tensor
    atoms: Tensor
    possible: Tensor
    low: Tensor
    high: Tensor
    moving: Tensor
    whole: Tensor
    bounded: Tensor

    def __init__(self, columns: list[int], levels: list, atoms: list[list[float]], sticks: list[bool]) -> None:
        super().__init__()
        size, most = len(atoms), max(map(len, atoms), default=0)
        self.columns = columns
        self.options = 1 + most if most or any(sticks) else 0  # of a column: to stay, then its atoms
        self.standardize, self.standardize_step = Standardizer(size), Standardizer(size)
        table = torch.tensor([[*values, *[torch.nan] * (most - len(values))] for values in atoms]).reshape(size, most)
        possible = torch.cat([torch.tensor(sticks, dtype=torch.bool).view(size, 1), ~table.isnan()], dim=1)
        self.register_buffer("levels", torch.tensor(levels).reshape(len(levels), len(columns)), persistent=False)
        self.register_buffer("atoms", table.nan_to_num(), persistent=False)
        self.register_buffer("possible", possible[:, : self.options], persistent=False)
        for name in ("low", "high", "moving"):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("whole", torch.zeros(size, dtype=torch.bool))
        self.register_buffer("bounded", torch.zeros(2, size, dtype=torch.bool))

    def fit(self, observations: np.ndarray, following: np.ndarray) -> None:
        self.standardize.fit(observations)
        known = ~np.isnan(following).any(axis=1)
        before, after = torch.from_numpy(observations[known]), torch.from_numpy(following[known])
        stepping = ~self.matches(before, after).any(dim=-1)
        for column, (steps, rows) in enumerate(zip((after - before).T, stepping.T, strict=True)):
            if rows.any():
                spread = float(steps[rows].std(correction=0))
                self.standardize_step.mean[column] = steps[rows].double().mean()
                self.standardize_step.std[column] = spread or 1.0
                self.moving[column] = spread > 0 and column not in self.columns
        self.whole.copy_(torch.from_numpy((observations % 1 == 0).all(axis=0)))
        seen = torch.cat([torch.from_numpy(observations), after])
        for side, (limit, edge) in enumerate([(self.low, seen.amin(dim=0)), (self.high, seen.amax(dim=0))]):
            # An edge that steps keep landing on is a true bound. Past any other, a rollout may stray a little.
            landings = ((after == edge) & (before != edge)).sum(dim=0)
            self.bounded[side] = landings >= MIN_REPEATS
            limit.copy_(edge + (2 * side - 1) * self.standardize.std * ~self.bounded[side])

    def exact_options(self, observations: Tensor) -> Tensor:
        """[..., size, options]: the value that each option of each column stands for."""
        values = torch.cat([observations[..., None], self.atoms.expand(*observations.shape, -1)], dim=-1)
        return values[..., : self.options]

    def matches(self, observations: Tensor, following: Tensor) -> Tensor:
        """[..., size, options]: which options give the value that followed."""
        return (self.exact_options(observations) == following[..., None]) & self.possible

    def level_of(self, observations: Tensor) -> Tensor:
        """The nearest level. Nearly every observation is exactly one, and is found by its projection on a line."""
        values, scale = observations[..., self.columns], self.standardize.std[self.columns]
        if not values.is_cpu:  # on a GPU, to measure every distance costs less than to learn which are needed
            return torch.cdist(values / scale, self.levels / scale, compute_mode=EXACT).argmin(dim=-1)
        line = torch.arange(1, len(self.columns) + 1, device=values.device).double().sin()
        keys, order = (self.levels.double() @ line).sort()
        found = order[torch.bucketize(values.double() @ line, (keys[1:] + keys[:-1]) / 2)]
        if (missed := (self.levels[found] != values).any(dim=-1)).any():
            found[missed] = torch.cdist(values[missed] / scale, self.levels / scale).argmin(dim=-1)
        return found

    def at_limit(self, observations: Tensor) -> Tensor:
        """Whether a state has run as far past the logged range as `stepped` lets it."""
        beyond = ((observations <= self.low) & ~self.bounded[0]) | ((observations >= self.high) & ~self.bounded[1])
        return (beyond * self.moving).any(dim=-1)

    def stepped(self, observations: Tensor, steps: Tensor) -> Tensor:
        """The observations after standardised `steps`, kept near the logged range."""
        return (observations + self.standardize_step.inverse(steps * self.moving)).clamp(self.low, self.high)
