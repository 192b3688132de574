"""Dates and times that were saved as text."""

import numpy as np

from lit_ope.sources.tables.column import Column

YEAR_LAST = r"^\s*(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})(?!\d),?(.*)$"
DATE_LIKE = r"\d[-./:]\d+[-./:]\d|^\s*\d{4}[-/]\d|[A-Za-z]{3}.*\d{4}"


def read_dates(column: Column, order: str | None) -> np.ndarray | None:
    """datetime64 [N], with NaT where a cell is no date. It is None if the column does not look like dates.

    `order` is day_first or month_first. Without it, the file must settle which, unless both sort the rows alike.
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
        if failures[0] == failures[1] and (np.argsort(day_first) != np.argsort(month_first)).any():
            column.require(
                ~np.append(day_first != month_first, False)[codes],
                "Its day and month could be either way round. Pass --columns dates=day_first or dates=month_first.",
            )
        order = "day_first" if failures[0] < failures[1] else "month_first"
    return np.append(readings[order], np.datetime64("NaT"))[codes]
