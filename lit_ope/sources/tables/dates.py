"""Dates, times and durations, whether they were saved as such or as text."""

import numpy as np
import pyarrow as pa

from lit_ope.core.schema import DAY, EPOCH, SECOND
from lit_ope.sources.tables.column import GAP_WORDS, Column

YEAR_LAST = r"^\s*(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})(?!\d),?(.*)$"
DATE_LIKE = r"\d[-./:]\d+[-./:]\d|^\s*\d{4}[-/]\d|[A-Za-z]{3}.*\d{4}"
WHOLE_DATE = r"^\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d)([T ,].*)?$"
DURATION = r"^\s*(-?\d+ days?,? ?\+?)?(\d+:\d\d(:\d\d(\.\d+)?)?)?\s*$|^P(\d+D|(\d+D)?T(\d+(\.\d+)?[HMS])+)$"


def holds_dates(column: Column) -> bool:
    if column.is_text:
        return bool(column.matches(WHOLE_DATE).any())
    return pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type)


def holds_durations(column: Column) -> bool:
    """A time of day counts as the time since midnight."""
    if column.is_text:
        return bool(len(found := column.matches(DURATION)) and found.all())
    return pa.types.is_duration(column.cells.type) or pa.types.is_time(column.cells.type)


def as_days(column: Column, order: str | None) -> np.ndarray:
    """[N]: days since 1970, with NaN for a blank."""
    if column.cells.null_count == len(column.cells):
        return np.full(len(column.cells), np.nan)
    column.require(np.array([holds_dates(column)]), "Give a date, such as 2024-01-31.")
    if not column.is_text:
        return (column.cells.to_numpy().astype("datetime64[us]") - EPOCH) / DAY
    dates, (codes, words) = read_dates(column, order, only_sorts=False), column.distinct()
    blank = np.array([*(word.lower() in GAP_WORDS for word in words.to_pylist()), True])[codes]
    assert dates is not None
    column.require(blank | ~np.isnat(dates), "Give a date in the same form as the other rows, or leave the cell blank.")
    return (dates - EPOCH) / DAY


def as_seconds(column: Column) -> np.ndarray:
    """[N]: durations in seconds, with NaN for a blank."""
    import pandas as pd

    if not (holds_durations(column) and (column.is_text or pa.types.is_time(column.cells.type))):
        return column.numbers(gaps=True)
    codes, words = column.distinct()
    texts = pd.Series(words.cast(pa.string()).to_pylist(), dtype=object).str.replace(
        r"^\s*(\d+:\d\d)\s*$", r"\1:00", regex=True
    )
    return np.append(pd.to_timedelta(texts, errors="coerce").to_numpy() / SECOND, np.nan)[codes]


def read_dates(column: Column, order: str | None, only_sorts: bool = True) -> np.ndarray | None:
    """datetime64 [N], with NaT where a cell is no date. It is None if the column does not look like dates.

    `order` is day_first or month_first. Without it, the file must settle which, unless the dates `only_sorts` the rows
    and both sort them alike.
    """
    import pandas as pd

    codes, distinct = column.distinct()
    words = pd.Series(distinct.to_pylist(), dtype=object).str.strip()
    if not words[:20].str.contains(DATE_LIKE).any():
        return None

    def parsed(texts: pd.Series, layout: str = "ISO8601") -> np.ndarray:
        times = pd.to_datetime(texts, format=layout, errors="coerce", utc=True).dt.tz_localize(None)
        return times.to_numpy("datetime64[us]", copy=True)

    def leniently(texts: pd.Series) -> np.ndarray:
        times = parsed(texts)
        if (rest := np.isnat(times) & ~texts.str.match(r"\d{4}-(1[3-9]|[2-9]\d)-").to_numpy(bool)).any():
            times[rest] = parsed(texts[rest], "mixed")  # month names, and AM or PM
        return times

    parts = words.str.extract(YEAR_LAST)
    if not (year_last := parts[0].notna()).any():
        return np.append(leniently(words), np.datetime64("NaT"))[codes]
    first, mark, second, year, clock = (parts[index].fillna("") for index in range(5))
    year = year.where(year.str.len() != 2, np.where(year > "68", "19", "20") + year)
    readings = {
        name: leniently((year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock).where(year_last, words))
        for name, month, day in (("day_first", second, first), ("month_first", first, second))
    }
    order = order or ("day_first" if (mark[year_last] == ".").all() else None)
    if order is None:
        day_first, month_first = readings.values()
        failures = np.isnat(day_first).sum(), np.isnat(month_first).sum()
        sort_alike = (np.argsort(day_first) == np.argsort(month_first)).all()
        if failures[0] == failures[1] and not (only_sorts and sort_alike):
            column.require(
                ~np.append((day_first != month_first) & ~np.isnat(day_first), False)[codes],
                "Its day and month could be either way round. Pass --columns dates=day_first or dates=month_first.",
            )
        order = "day_first" if failures[0] < failures[1] else "month_first"
    return np.append(readings[order], np.datetime64("NaT"))[codes]
