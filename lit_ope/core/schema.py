"""What a table's columns are, and how their values become observations and come back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lit_ope.core.errors import InputError
from lit_ope.core.names import indices_of, listed

Kind = Literal["number", "integer", "flag", "date", "duration", "category", "vector", "eligible"]
DAY, SECOND = np.timedelta64(1, "D"), np.timedelta64(1, "s")
EPOCH = np.datetime64("1970-01-01", "us")
BY_POSITION = "If they are the same things in the same order, pass --columns pair=position."


@dataclass(frozen=True)
class Feature:
    """One observation column.

    Its *numbers* are float64 [N, size], with NaN for a blank: days since 1970 for a date, seconds for a duration, and
    for a category its index among the `labels`. A category is then one-hot in the observation. The kind
    `eligible` is the last feature, and has a 1 for each action that is open.

    Attributes:
        labels: a category's values, a flag's words for 0 and 1, or the actions that may be eligible.
        size: a vector's length.
        digits: for whole numbers that are written with leading zeros, such as postcodes, their width.
        numeric: whether a category's values were numbers in the file.
    """

    column: str
    kind: Kind = "number"
    labels: tuple[str, ...] = ()
    size: int = 1
    digits: int = 0
    numeric: bool = False

    @property
    def names(self) -> list[str]:
        """Of its places in the observation. They are for people, and nothing parses them."""
        if self.kind == "category":
            return [f"{self.column}={label}" for label in self.labels]
        if self.kind == "vector":
            return [f"{self.column}[{index}]" for index in range(self.size)]
        if self.kind == "eligible":
            return [f"{self.column} has {label}" for label in self.labels]
        return [self.column]

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        """[N, places]. A blank category is none of them."""
        return numbers == np.arange(len(self.labels)) if self.kind == "category" else numbers

    def decode(self, places: np.ndarray) -> np.ndarray:
        """The numbers behind float32 `places`: for each, the shortest decimal that rounds to it."""
        import pyarrow as pa

        if self.kind == "category":
            return np.where(places.max(axis=1) > 0.5, places.argmax(axis=1), np.nan)[:, None]
        return pa.array(places.ravel()).cast(pa.string()).cast(pa.float64()).to_numpy().reshape(places.shape)

    def values(self, numbers: np.ndarray) -> np.ndarray:
        """[N]: what the file holds for these numbers."""
        if self.kind == "vector":
            return np.fromiter(numbers, object, len(numbers))
        if self.kind == "eligible":
            sets, index = np.unique(numbers > 0.5, axis=0, return_inverse=True)
            return np.array(["|".join(np.array(self.labels)[own]) for own in sets], object)[index]
        numbers = numbers[:, 0]
        blank = np.isnan(numbers)
        if self.labels:
            words = [*map(float, self.labels)] if self.numeric else self.labels
            index = np.where(blank, -1, np.nan_to_num(numbers).round().clip(0, len(words) - 1)).astype(int)
            return np.array([*words, np.nan], float if self.numeric else object)[index]
        if self.kind == "date":
            return EPOCH + (numbers * (DAY / SECOND) * 1e3).round().astype("timedelta64[ms]")
        if self.kind == "duration":
            return (numbers * 1e6).round().astype("timedelta64[us]")
        if self.digits:
            return np.array([np.nan if np.isnan(x) else f"{x:0{self.digits}.0f}" for x in numbers], object)
        if self.kind == "number" or blank.any():
            return numbers
        return numbers > 0.5 if self.kind == "flag" else numbers.round().astype(np.int64)

    def condition(self, place: int, threshold: float, above: bool) -> str:
        """In words: that one of its places is above a threshold, or is not."""
        if self.kind == "category":
            return f"{self.column} is {'' if above else 'not '}{self.labels[place]}"
        if self.kind == "flag":
            return f"{self.column} is {(self.labels or ('false', 'true'))[above]}"
        if self.kind == "eligible":
            return f"{self.labels[place]} is {'' if above else 'not '}eligible"
        shown = np.format_float_positional(np.float32(threshold), trim="-")
        if self.kind == "integer":
            shown = f"{np.floor(threshold):.0f}"
        elif self.kind == "date":
            shown = str(self.values(np.array([[threshold]]))[0].astype("datetime64[D]"))
        return f"{self.names[place]} {'>' if above else '≤'} {shown}{' s' if self.kind == 'duration' else ''}"


@dataclass(frozen=True)
class Schema:
    """A log's columns. It travels with every policy that is trained on the log. A source that is no table has none.

    An observation is the *raw* places of the `features`, with blanks filled, and then a 0/1 flag for each of `gaps`.

    Attributes:
        fills: for each raw place, the value that stands in for a blank.
        gaps: the raw places that were blank somewhere in the log.
        action_names: the labels of discrete actions, by index, where the log names them.
        action_ids: whether those are numbers that policies give in place of an index. See `Episodes.with_dense_ids`.
        roles: the columns of each role, such as `episode` and `reward`, and the settings that the log was read with.
    """

    features: tuple[Feature, ...] = ()
    fills: tuple[float, ...] = ()
    gaps: tuple[int, ...] = ()
    action_names: tuple[str, ...] = ()
    action_ids: bool = False
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Schema":
        features = tuple(Feature(**{**each, "labels": tuple(each["labels"])}) for each in stored["features"])
        lists = (tuple(stored[name]) for name in ("fills", "gaps", "action_names"))
        return cls(features, *lists, stored["action_ids"], stored["roles"])  # type: ignore[arg-type,call-arg]

    @classmethod
    def from_names(cls, stored: Mapping[str, Any]) -> "Schema":
        """From formats 1 and 2, which kept only the names of the places."""
        names, fills = list(stored.get("observation_names", ())), tuple(stored.get("fills", ()))
        raw = names[: len(fills) or None]
        words = {column: tuple(pair) for column, *pair in stored.get("flag_words", ())}
        features: dict[str, Feature] = {}
        for name in raw:
            column, is_category, label = name.partition("=")
            if is_category:
                earlier = features[column].labels if column in features else ()
                features[column] = Feature(column, "category", (*earlier, label))
            elif element := re.fullmatch(r"(.*)\[(\d+)\]", name):
                features[element[1]] = Feature(element[1], "vector", size=int(element[2]) + 1)
            else:
                features[name] = Feature(name, "flag", words[name]) if name in words else Feature(name)
        gaps = tuple(raw.index(flag.removesuffix(" is blank")) for flag in names[len(raw) :])
        actions = tuple(stored.get("action_names", ()))
        return cls(tuple(features.values()), fills, gaps, actions, stored.get("action_ids", False))

    @cached_property
    def raw_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.names]

    @property
    def names(self) -> tuple[str, ...]:
        """Of every place in the observation."""
        return (*self.raw_names, *(f"{self.raw_names[gap]} is blank" for gap in self.gaps))

    @cached_property
    def places(self) -> dict[Feature, slice]:
        edges = np.cumsum([0, *(len(feature.names) for feature in self.features)]).tolist()
        return dict(zip(self.features, map(slice, edges, edges[1:]), strict=True))

    def column_of(self, role: str) -> str | None:
        return next(iter(self.roles.get(role, ())), None)

    @property
    def eligible(self) -> Feature | None:
        return next((feature for feature in self.features[-1:] if feature.kind == "eligible"), None)

    def without_eligible(self) -> "Schema":
        """As a policy sees the log that knows nothing of that role. It has one place fewer for each action."""
        if self.eligible is None:
            return self
        return replace(self, features=self.features[:-1], fills=self.fills[: self.places[self.eligible].start])

    def direction(self, outcome: str | None) -> int:
        """1 if more of the outcome is better, and -1 if less is."""
        return -1 if outcome in self.roles.get("minimize", ()) else 1

    def or_numbered(self, size: int) -> "Schema":
        """Where the log names no columns, they are obs_0, obs_1 and so on."""
        return self if self.features else replace(self, features=tuple(Feature(f"obs_{i}") for i in range(size)))

    def measured(self, raw: np.ndarray) -> "Schema":
        """With the `fills` and `gaps` of these raw observations. A fill is the mean."""
        means = raw.mean(axis=0, dtype=np.float64)
        gaps = np.flatnonzero(np.isnan(means)).tolist()
        for gap in gaps:
            present = raw[~np.isnan(raw[:, gap]), gap]
            means[gap] = present.mean(dtype=np.float64) if len(present) else 0
        return replace(self, fills=tuple(means.astype(np.float32).tolist()), gaps=tuple(gaps))

    def filled(self, raw: np.ndarray) -> np.ndarray:
        """Observations from raw ones. `core.in_graph` does the same inside a network's graph."""
        if not self.fills or not ((blank := np.isnan(raw)).any() or self.gaps):
            return raw
        return np.column_stack([np.where(blank, np.array(self.fills, np.float32), raw), blank[:, list(self.gaps)]])

    def decode(self, observations: np.ndarray) -> dict[Feature, np.ndarray]:
        """Each feature's numbers, as near as float32 observations tell them."""
        raw = observations[:, : len(self.raw_names)].copy()
        for gap, flags in zip(self.gaps, observations[:, len(self.raw_names) :].T, strict=False):
            raw[flags > 0.5, gap] = np.nan
        return {feature: feature.decode(raw[:, own]) for feature, own in self.places.items()}

    def columns(self, numbers: Mapping[Feature, np.ndarray], wanted: Sequence[str] | None) -> dict[str, np.ndarray]:
        """The file's values of the `wanted` columns, or of all. A single place, such as one category, may be wanted."""
        offered: dict[str, tuple[Feature, int | None]] = {}
        for feature in self.features:
            offered |= {name: (feature, place) for place, name in enumerate(feature.names)}
            offered[feature.column] = (feature, None)
        if wanted is None:
            wanted = [
                name for each in self.features for name in (each.names if each.kind == "vector" else [each.column])
            ]
        sources, found = list(offered.values()), {}
        for name, index in zip(wanted, indices_of(wanted, list(offered)), strict=True):
            if index is None:
                raise InputError(f"it reads `{name}`, which is not among the observations. Add it with --columns obs=.")
            feature, place = sources[index]
            own = numbers[feature]
            found[name] = feature.values(own) if place is None else feature.encode(own)[:, place].astype(float)
        return found

    def condition(self, place: int, threshold: float, above: bool) -> str:
        """In words: that a place of the observation is above a threshold, or is not."""
        for feature, own in self.places.items():
            if place < own.stop:
                return feature.condition(place - own.start, threshold, above)
        return f"{self.raw_names[self.gaps[place - len(self.raw_names)]]} is {'' if above else 'not '}blank"

    def places_in(self, log: "Schema") -> list[int] | None:
        """For each raw place of a policy's schema, that of the `log`, or -1 for a category that the log never holds.

        It is None where places pair up by position: if either has no names, or the user says so.
        """
        if not (self.features and log.features) or log.column_of("pair"):
            return None
        found = indices_of(self.raw_names, log.raw_names)
        columns = indices_of([each.column for each in self.features], [each.column for each in log.features])
        for (feature, own), index in zip(self.places.items(), columns, strict=True):
            if index is not None and feature.kind == log.features[index].kind in ("category", "eligible"):
                other = log.features[index]
                places = indices_of(feature.labels, other.labels, loose=unpadded)
                found[own] = [-1 if place is None else log.places[other].start + place for place in places]
        if missing := [name for name, place in zip(self.raw_names, found, strict=True) if place is None]:
            advice = BY_POSITION if len(missing) == len(found) == len(log.raw_names) else ""
            if self.eligible and not log.eligible:
                raise InputError(f"it obeys `{self.eligible.column}`. Name that column with --columns eligible=.")
            raise InputError(
                f"it was trained on {listed(missing)}, and the log's observations are {listed(log.raw_names)}. Add "
                f"what is missing with --columns obs=, under the same names. {advice}".strip()
            )
        return [place for place in found if place is not None]


def unpadded(label: str) -> str:
    """One file may write a category as 02139 and another as 2139, or in other letter case."""
    return re.sub(r"^0+(?=\d+$)", "", label).casefold()
