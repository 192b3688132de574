"""Names as people write them: finding one among others, and listing some."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

FLAG_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}  # how a table's reader takes these cells


def plain(name: str) -> str:
    """A name without its letter case, spacing and punctuation: `Next Obs.X` is `next_obs_x`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def listed(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(f"`{name}`" if name.isprintable() else repr(name) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def printable(words: str) -> str:
    """A user's name may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in words)


def label(value: Any) -> str:
    """An action or a category as a table's reader spells it: 3.0 is "3"."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", str(value).strip()))


def _unprefixed(name: str) -> str:
    return re.sub(r"^(obs|observations?|state)_?(?=\d)|^(obs|observations?|state)_", "", plain(name))


def indices_of(
    wanted: Iterable[str], held: Sequence[str], loose: Callable[[str], str] = _unprefixed
) -> list[int | None]:
    """Where each wanted name is among the `held` ones: exactly, or else without its case and a prefix such as obs_."""
    exact = {name: index for index, name in enumerate(held)}
    near: dict[str, int | None] = {}
    for index, key in enumerate(map(loose, held)):
        near[key] = None if key in near else index
    return [exact[name] if name in exact else near.get(loose(name)) for name in wanted]
