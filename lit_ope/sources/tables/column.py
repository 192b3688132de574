"""One column's cells as numbers, flags, labels or vectors, by the same rules whichever format held them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_ope.core.errors import InputError
from lit_ope.core.names import FLAG_WORDS

NUMBER = r"^[-+]?(\d+{point}?\d*|{point}\d+)(e[-+]?\d+)?$|^[-+]?inf(inity)?$"
# One number, with digits in any script, and with the signs, separators and units that spreadsheets add.
NUMBER_LIKE = r"^[-+\x{2212}(\p{Sc}\s.,]*\p{Nd}[\p{Nd}\p{Zs}.,']*[-\p{Sc}\p{Zs}%)]*$"
BAND = r"^\s*([<>\x{2264}\x{2265}]=?\s*\d+|\d+\s*(\+|(-|\x{2013}|to)\s*\d+|or more))\s*$"  # such as 3+ or 2-5
MAX_BANDS = 20
FLAG_LETTERS = {"y": 1.0, "t": 1.0, "n": 0.0, "f": 0.0}
ROUNDED_ID = r"^\d([.,]\d{1,6})?[eE]\+?(1[1-9]|[2-9]\d)$"  # as a spreadsheet shows a long number
GAP_WORDS = dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none"), np.nan)


@dataclass(frozen=True)
class Column:
    """Every method returns rows in the file's order. `where` names a row as the user would find it."""

    name: str
    cells: pa.ChunkedArray
    where: Callable[[int], str]
    decimal: str = "."
    letters: bool = False  # whether Y, N, t and f are flags. In a feature they may be categories.

    @property
    def is_text(self) -> bool:
        return pa.types.is_dictionary(self.cells.type)

    @property
    def is_vector(self) -> bool:
        if self.is_text:  # such as "[0.1, 0.2]", which is how pandas writes a list to CSV
            return bool(pc.all(pc.match_substring_regex(self.distinct()[1], r"^\[[-+\d\s.,eE\[\]]*\]$")).as_py())
        return is_list(self.cells.type)

    @property
    def is_numeric(self) -> bool:
        if self.is_text:
            return bool(self._parse(self.distinct()[1])[1].all())
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
        return any(is_kind(self.cells.type) for is_kind in kinds)

    @property
    def has_numbers(self) -> bool:
        """Whether any cell looks like a number: then text among them is more likely a slip than a category."""
        if not self.is_text:
            return self.is_numeric
        are_bands = self.matches(BAND).any() and len(self.distinct()[1]) <= MAX_BANDS
        return bool(self.matches(NUMBER_LIKE).any() and not are_bands)

    def matches(self, pattern: str) -> np.ndarray:
        """For each distinct text that is no blank, whether it has that pattern."""
        words = self.distinct()[1]
        words = words.filter(pc.invert(pc.is_in(pc.utf8_lower(words), pa.array(list(GAP_WORDS)))))
        return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)

    def require(self, good: np.ndarray, fault: str) -> None:
        if not good.all():
            self.fail(int(np.argmin(good)), fault)

    def fail(self, row: int, fault: str) -> NoReturn:
        value = self.cells[row].as_py()
        shown = "empty" if value is None else f"{value!r:.80}"
        raise InputError(f"`{self.name}` is {shown} in {self.where(row)}. {fault}")

    def numbers(self, gaps: bool = False, fix: str = "") -> np.ndarray:
        """float64 [N]. With `gaps`, an empty cell is NaN rather than an error."""
        if self.is_text:
            codes, words = self.distinct()
            parsed, known = self._parse(words)
            form = f"Write a plain number such as -1234{self.decimal}5, with no unit or thousands separator."
            errors = np.append(pc.starts_with(words, "#").to_numpy(zero_copy_only=False) & ~known, False)
            self.require(~errors[codes], f"If a formula has failed there, mend it or empty the cell. {fix}".strip())
            self.require(np.append(known, True)[codes], f"{form} {fix}".strip())
            values = np.append(parsed, np.nan)[codes]
        elif self.is_numeric:
            values = _floats(self.cells)
        elif pa.types.is_duration(self.cells.type):
            values = self.cells.to_numpy() / np.timedelta64(1, "s")
        else:
            self.fail(0, "Give one number a row.")
        if not gaps:
            self.require(np.isfinite(values), f"Give a finite number, or remove the episode. {fix}".strip())
        return values

    def vectors(self, gaps: bool = False) -> np.ndarray:
        """float32 [N, size], with nested lists flattened."""
        cells = self.cells
        if self.is_text:
            bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells.cast(pa.string()), r"[\[\],]", " "))
            cells = pc.utf8_split_whitespace(bare)
        present = cells.is_valid().to_numpy()
        if not gaps:
            self.require(present, "Give a vector, or remove the episode.")
        rows = max(np.count_nonzero(present), 1)
        while is_list(cells.type):
            sizes = pc.list_value_length(cells).drop_null().to_numpy()
            if (uneven := np.flatnonzero(sizes != sizes[:1])).size:
                row = np.flatnonzero(present)[uneven[0] * rows // len(sizes)]
                self.fail(int(row), "Give every row a vector of the same size as the first.")
            cells = pc.list_flatten(cells)
        try:
            flat = cells.cast(pa.float32(), safe=False).to_numpy().reshape(rows, -1)
        except pa.ArrowException as error:
            raise InputError(f"`{self.name}` holds other things than numbers ({error}). Give numbers.") from error
        if gaps and present.all():
            return flat
        if gaps:
            values = np.full((len(present), flat.shape[1]), np.nan, np.float32)
            values[present] = flat
            return values
        self.require(np.isfinite(flat).all(axis=1), "Give finite numbers, or remove the episode.")
        return flat

    def flags(self) -> np.ndarray:
        """bool [N]. An empty cell is no flag."""
        values = replace(self, letters=True).numbers(gaps=True, fix="A flag is 1 or 0, true or false, yes or no.")
        self.require((values == 0) | (values == 1) | np.isnan(values), "A flag is 1 or 0, true or false, yes or no.")
        return values == 1

    def flag_words(self) -> tuple[str, ...] | None:
        """How a column of yes and no spells them. It is empty for true and false, and None for any other column."""
        if not self.is_text:
            return () if pa.types.is_boolean(self.cells.type) else None
        spelled = {word.strip().lower(): word for word in self.distinct()[1][:12].to_pylist()}
        if spelled.keys() & {"yes", "no"}:
            return spelled.get("no", "no"), spelled.get("yes", "yes")
        return () if spelled.keys() & FLAG_WORDS.keys() and spelled.keys() <= (FLAG_WORDS | GAP_WORDS).keys() else None

    def labels(self, gaps: bool = False) -> tuple[np.ndarray, pa.Array]:
        """Each row's index (-1 in a gap) and the distinct labels, sorted so that row order does not matter."""
        if is_list(self.cells.type):
            self.fail(0, "Give one name or number a row.")
        if pa.types.is_floating(self.cells.type):
            values = _floats(self.cells)
            long = abs(values) >= 1e15  # a spreadsheet keeps 15 digits, and fills the rest with zeros
            rounded = long if not (values[long] % 10).any() else abs(values) > 2**53
            self.require(~rounded, "A float this large has lost digits. Store such ids as text.")
        codes, words = self.distinct()
        words = words.cast(pa.int8()) if pa.types.is_boolean(words.type) else words
        words = pc.utf8_normalize(pc.utf8_trim_whitespace(words.cast(pa.string())), "NFC")
        if not pa.types.is_floating(self.cells.type):
            rounded = np.append(pc.match_substring_regex(words, ROUNDED_ID).to_numpy(zero_copy_only=False), False)
            self.require(~rounded[codes], "A spreadsheet has rounded this id. Export the column again, as text.")
        words = pc.replace_substring_regex(words, r"^(-?\d+)\.0+$", r"\1")
        labels = pc.unique(words.filter(pc.not_equal(words, "")))
        labels = labels.take(_label_order(labels))
        codes = np.append(pc.index_in(words, labels).fill_null(-1).to_numpy(), np.int32(-1))[codes]
        if not gaps:
            self.require(codes >= 0, "Give it a value in every row.")
        return codes, labels

    def distinct(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index (-1 where null) into the distinct cells, so that text is parsed once a value."""
        return self._distinct

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, pa.Array]:
        encoded = pc.dictionary_encode(self.cells).combine_chunks()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary

    def _parse(self, words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The words as numbers, and which of them could be read."""
        words = pc.utf8_lower(pc.utf8_trim_whitespace(words))
        is_number = pc.match_substring_regex(words, NUMBER.format(point=f"[{self.decimal}]"))
        numbers = pc.replace_substring(pc.if_else(is_number, words, None), self.decimal, ".").cast(pa.float64())
        meanings = FLAG_WORDS | GAP_WORDS | (FLAG_LETTERS if self.letters else {})
        numbers = pc.coalesce(numbers, pc.take(list(meanings.values()), pc.index_in(words, pa.array(list(meanings)))))
        return numbers.to_numpy(zero_copy_only=False), numbers.is_valid().to_numpy(zero_copy_only=False)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _floats(cells: pa.ChunkedArray) -> np.ndarray:
    # Chunk by chunk, so that no second copy of a whole column is made.
    values, start = np.empty(len(cells)), 0
    for chunk in cells.chunks:
        values[start : start + len(chunk)] = chunk.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        start += len(chunk)
    return values


def _label_order(labels: pa.Array) -> pa.Array:
    """Alphabetical, but with a number at the end taken as a number: `run9` comes before `run10`."""
    stems = pc.utf8_rtrim(labels, "0123456789")
    keys = pa.table({"stem": stems, "length": pc.utf8_length(labels), "label": labels})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
