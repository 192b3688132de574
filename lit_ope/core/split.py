"""Random parts of a log that follow from each unit's own content, and not from where it stands in the file."""

import base64
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces


@dataclass(frozen=True, eq=False)
class Split:
    """Attributes:
    keys: uint64 [E], a uniform random number for each episode. The episodes of one unit share it.
    """

    keys: np.ndarray

    @classmethod
    def of(cls, log: Episodes, seed: int) -> "Split":
        return cls.from_digests(episode_digests(log), log.units, seed)

    @classmethod
    def from_digests(cls, digests: np.ndarray, units: np.ndarray, seed: int) -> "Split":
        """Identical units are numbered first. Otherwise they would all fall into one part, and bias it."""
        totals = np.zeros(units.max() + 1, np.uint64)
        np.add.at(totals, units, digests)
        order = np.argsort(totals, kind="stable")
        copies = np.empty(len(order), np.uint64)
        copies[order] = np.arange(len(order)) - np.searchsorted(totals[order], totals[order])
        return cls(_mixed(_mixed(totals, copies), seed)[units])

    @cached_property
    def ranks(self) -> np.ndarray:
        """[E]: each episode's unit, numbered from 0 in random order."""
        return np.unique(self.keys, return_inverse=True)[1]

    def folds(self, count: int) -> np.ndarray:
        """[E]: a fold for each episode. A unit stays in one fold, if there are enough units to fill the folds."""
        ranks = self.ranks if self.ranks.max() + 1 >= count else np.argsort(np.argsort(self.keys, kind="stable"))
        return ranks * count // (ranks.max() + 1)

    def threshold(self, share: float) -> int:
        """The key below which that share of the units lie, and at least one unless the share is 0."""
        keys = np.unique(self.keys)
        return int(keys[max(round(share * len(keys)), 1) - 1]) + 1 if share else 0


@dataclass(frozen=True)
class TrainingRecord:
    """What a policy stores of its split, so that it can tell the episodes that it learned from in any later log.

    Attributes:
        digests: 32 bits of each training episode's digest, in base 64.
        repeated_share: the share of the log's episodes that have an identical twin.
        seed, threshold: of the `Split` that held episodes out.
        edges, sizes: where it was cross-fitted, the least key of each fold, and how many of the `digests` each has.
    """

    digests: str
    repeated_share: float
    seed: int
    threshold: int
    edges: Sequence[int] = ()
    sizes: Sequence[int] = ()

    @classmethod
    def of(cls, log: Episodes, seed: int, threshold: int, folds: int = 0) -> "TrainingRecord":
        digests = episode_digests(log)
        split = Split.from_digests(digests, log.units, seed)
        own = [split.folds(folds) == fold for fold in range(folds)]
        parts = [np.unique(digests[each].astype("<u4")) for each in own or [split.keys >= threshold]]
        singles = int(np.count_nonzero(np.unique(digests, return_counts=True)[1] == 1))
        encoded = base64.b64encode(np.concatenate(parts).tobytes()).decode()
        edges = [int(split.keys[each].min()) for each in own]
        return cls(encoded, 1 - singles / len(log), seed, threshold, edges, list(map(len, parts[:folds])))

    def folds(self, log: Episodes) -> np.ndarray:
        """[E]: for each episode that it learned from, the fold that held it out. For any other, -1."""
        if self.repeated_share:
            folds = np.searchsorted(np.array(self.edges[1:], np.uint64), Split.of(log, self.seed).keys, "right")
            return np.where(self.unseen(log), -1, folds)
        trained, running = np.frombuffer(base64.b64decode(self.digests), "<u4"), running_digests(log).astype("<u4")
        by_unit = np.full(log.units.max() + 1, -1)
        for fold, own in enumerate(np.split(trained, np.cumsum(self.sizes)[:-1])):
            by_unit[log.units[log.episode_index[np.isin(running, own)]]] = fold
        return by_unit[log.units]

    def unseen(self, log: Episodes) -> np.ndarray:
        """[E]: the episodes whose unit took no part in training. An episode that has grown since is still known."""
        trained = np.frombuffer(base64.b64decode(self.digests), "<u4")
        if not self.repeated_share:
            seen = np.isin(running_digests(log).astype("<u4"), trained)
            return np.bincount(log.units[log.episode_index], seen)[log.units] == 0
        # Where episodes repeat, a fresh log has matches by chance, and dropping those alone would bias the rest.
        matched = np.isin(episode_digests(log).astype("<u4"), trained).mean()
        by_chance = self.repeated_share + 3 * math.sqrt(self.repeated_share * (1 - self.repeated_share) / len(log))
        if matched < 1 and matched <= by_chance:
            return np.ones(len(log), bool)
        return Split.of(log, self.seed).keys < self.threshold


def running_digests(log: Episodes) -> np.ndarray:
    """uint64 [N]: a hash of each episode's steps so far. Neither the columns' order nor a blank's fill changes it."""
    spaces = Spaces(log.observation_dim, log.action_count, schema=log.schema)
    names = log.observation_names or [str(index) for index in range(log.observation_dim)]
    columns = dict(zip(names, log.features.T, strict=True))
    for index, flag in zip(log.schema.gaps, log.features[:, spaces.raw_dim :].T, strict=True):
        columns[names[index]] = columns[names[index]] * (1 - flag)
    actions = log.action_rows
    if spaces.discrete and log.actions is not None:
        actions = np.array([zlib.crc32(label.encode()) for label in spaces.action_labels])[actions]
    named = [(zlib.crc32(name.encode()), column) for name, column in columns.items()]
    return _running(log, [*named, *enumerate([log.rewards, *np.atleast_2d(actions.T)])])


def episode_digests(log: Episodes) -> np.ndarray:
    return running_digests(log)[log.offsets[1:] - 1]


def canonical_order(log: Episodes, seed: int) -> tuple[np.ndarray, Split]:
    """A random order of the episodes, and the split of the log in that order.

    Both stay the same if rows or columns are reordered, anything is renamed, or the rewards are scaled and shifted.
    """
    actions = log.action_rows
    rewards = np.unique(log.rewards, return_inverse=True)[1]
    if log.action_count is not None and log.actions is not None:  # an action is known by what it earned
        actions = np.bincount(actions, rewards + 1.0)[actions]
    columns = [*log.features.T, rewards, *np.atleast_2d(actions.T)]
    if log.weights is not None:
        columns.append(np.unique(log.weights, return_inverse=True)[1][log.episode_index])
    digests = _running(log, [(column_digest(column), column) for column in columns])[log.offsets[1:] - 1]
    split = Split.from_digests(digests, log.units, seed)
    order = np.lexsort([digests, split.keys])
    return order, Split(split.keys[order])


def column_digest(column: np.ndarray) -> int:
    """A hash of a column's values, in any order."""
    return int(_mixed(_bits(column), 0).sum())


def _running(log: Episodes, columns: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    steps = np.zeros(log.steps, np.uint64)
    for salt, column in columns:
        steps += _mixed(_bits(column), salt)
    steps = _mixed(steps, log.timesteps)
    totals = np.cumsum(steps)
    return totals - (totals - steps)[log.offsets[:-1]][log.episode_index]


def _bits(column: np.ndarray) -> np.ndarray:
    return (column.astype(np.float64) + 0.0).view(np.uint64)  # adding 0 turns -0 into 0


def _mixed(values: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """SplitMix64 (Steele et al. 2014) of salted values. Policies store its results, so no library's hash will do."""
    mixed = values + (np.atleast_1d(salt).astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return mixed ^ (mixed >> 31)
