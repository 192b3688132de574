"""Finding a policy's columns and actions, by name, in another log."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from lit_ope.core.errors import InputError
from lit_ope.core.spaces import Spaces

FLAG_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}  # how a table's reader takes these cells


def plain(name: str) -> str:
    """A name without its letter case, spacing and punctuation: `Next Obs.X` is `next_obs_x`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def listed(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(f"`{name}`" if name.isprintable() else repr(name) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def label(value: Any) -> str:
    """An action or a category as a table's reader spells it: 3.0 is "3"."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", str(value).strip()))


def indices_of(wanted: Iterable[str], held: Sequence[str]) -> list[int | None]:
    """Where each wanted name is among the `held` ones: exactly, or else without its case and a prefix such as obs_."""

    def loose(name: str) -> str:
        return re.sub(r"^(obs|observations?|state)_?(?=\d)|^(obs|observations?|state)_", "", plain(name))

    exact, keys = {name: index for index, name in enumerate(held)}, [loose(name) for name in held]
    return [exact.get(name, keys.index(loose(name)) if keys.count(loose(name)) == 1 else None) for name in wanted]


def feature_indices(policy: Spaces, log: Spaces) -> list[int] | None:
    """For each raw feature of the policy, its place in the log's, or -1 for a category that the log never holds.

    It is None where either has no names, or they share none. Their features then pair up by position.
    """
    wanted, held = (spaces.observation_names[: spaces.raw_dim] for spaces in (policy, log))
    found = indices_of(wanted, held)
    categorical = list({name.partition("=")[0] for name in held if "=" in name})
    for index, name in enumerate(wanted):
        if found[index] is None and "=" in name and indices_of([name.partition("=")[0]], categorical) != [None]:
            found[index] = -1
    missing = [name for name, place in zip(wanted, found, strict=True) if place is None]
    if len(missing) == len(wanted):
        return None
    if missing:
        raise InputError(
            f"it was trained on {listed(missing)}, and the log's observations are {listed(held)}. Add what is missing "
            "with --columns obs=, under the same names."
        )
    return [place for place in found if place is not None]


def action_labels(spaces: Spaces) -> tuple[str, ...]:
    return spaces.action_names or tuple(map(str, range(spaces.action_count or 0)))


def shares_labels(policy: Spaces, log: Spaces) -> bool:
    """Whether discrete actions are to be matched by name. If not, a policy's index is the log's."""
    if not (
        policy.discrete and log.discrete and (policy.action_names or (log.action_names and policy.observation_names))
    ):
        return False
    if set(action_labels(policy)) & set(action_labels(log)) or policy.action_ids:
        return True
    if policy.action_names and log.action_names:
        raise InputError(
            f"its actions are {listed(policy.action_names)}, and the log's are {listed(log.action_names)}. "
            "Spell them alike."
        )
    return False
