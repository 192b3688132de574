"""Spreadsheets, read by calamine: the values that were saved, and never a macro or a formula."""

import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError

from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.sources.limits import check_size
from lit_ope.sources.tables.csv_reader import HEADER_WITHIN
from lit_ope.sources.tables.roles import Roles, header_fit, setting
from lit_ope.sources.tables.table import Table, from_objects, gather

FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)><[vfi]')
SPARSE_AREA = 1_000_000  # cells. Up to this many cost little, however few of them are filled


def read_excel(path: Path, named: Roles) -> Table:
    if path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path):
        _refuse_stray_cells(path, setting(named, "sheet"))
    try:
        with CalamineWorkbook.from_path(path) as book:
            name, header, rows = _find_sheet(book, named)
            notes = [f"The sheet {listed([name])} is read."] * (len(book.sheet_names) > 1)
    except CalamineError as error:
        raise InputError(f"it cannot be read as a spreadsheet ({error}). Save it again, with no password.") from error
    names = [text or f"unnamed {index}" for index, text in enumerate(_texts(rows[header]), start=1)]
    numbers = [number for number in range(header + 1, len(rows)) if any(cell != "" for cell in rows[number])]
    columns = [from_objects([_value(rows[number][index]) for number in numbers]) for index in range(len(names))]
    return Table(gather([pa.table(columns, names)], named), lambda row: f"row {numbers[row] + 1}", notes=notes)


def _refuse_stray_cells(path: Path, wanted: str | None) -> None:
    """calamine allocates the whole rectangle round a sheet's cells, so one far cell could take gigabytes."""
    with zipfile.ZipFile(path) as archive:
        sheets, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        targets = {link.get("Id"): link.get("Target", "").removeprefix("/").removeprefix("xl/") for link in links}
        for sheet in sheets.iterfind(".//{*}sheet"):
            if wanted not in (None, name := sheet.get("name", "")):
                continue
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            cells = FILLED_CELL.findall(archive.read(f"xl/{targets[link]}"))
            letters = max({column for column, _ in cells}, key=lambda column: (len(column), column), default=b"")
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
            if cells and width * int(cells[-1][1]) > max(SPARSE_AREA, 50 * len(cells)):
                raise InputError(
                    f"the sheet {listed([name])} has {len(cells):,} filled cells, but they reach column "
                    f"{letters.decode()} and row {int(cells[-1][1]):,}. Clear the stray ones, or name another sheet."
                )


def _find_sheet(book: CalamineWorkbook, named: Roles) -> tuple[str, int, list[list[Any]]]:
    """The sheet that has a reward column, the index of its header, and its rows."""
    wanted, found = setting(named, "sheet"), []
    if wanted is not None and wanted not in book.sheet_names:
        raise InputError(f"it has no sheet `{wanted}`, only {listed(book.sheet_names)}.")
    for name in [wanted] if wanted else book.sheet_names:
        sheet = book.get_sheet_by_name(name)
        check_size(sheet.total_height, sheet.total_height * sheet.total_width)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        fits = [header_fit([text for text in _texts(row) if text], named) for row in rows[:HEADER_WITHIN]]
        if fits:
            found.append((max(fits), name, fits.index(max(fits)), rows))
    if not found:
        raise InputError("the spreadsheet is empty. Give a header and one row a step.")
    if len(logs := [name for fit, name, *_ in found if fit[0]]) > 1:
        raise InputError(f"the sheets {listed(logs)} all have a reward column. Choose with --columns sheet=NAME.")
    return max(found, key=lambda each: each[0])[1:]


def _texts(row: list[Any]) -> list[str]:
    return [str(cell).strip().removesuffix(".0") for cell in row]


def _value(cell: Any) -> Any:
    if isinstance(cell, CellError):  # as a CSV would hold it. Of the errors, only #N/A is a blank
        return None if cell.value == "#N/A" else cell.value
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:  # a spreadsheet has only floats
        return int(cell)
    if isinstance(cell, str):
        return cell.strip() or None
    # Midnight comes as a date and other times as datetimes. As text, both are read by the one rule for dates.
    return cell.isoformat() if hasattr(cell, "isoformat") else cell
