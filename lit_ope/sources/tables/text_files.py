"""Opening a table's file: its compression, and the encoding of its text."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from lit_ope.core.errors import InputError
from lit_ope.sources.limits import check_size

SAMPLE_BYTES = 1 << 18


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # an open member keeps the file open
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise InputError(f"the archive holds {len(names)} files. Unpack it and give the table.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
    ".zip": _open_zip,
}


def open_bytes(path: Path) -> IO[bytes]:
    return DECOMPRESSORS.get(path.suffix.lower(), partial(Path.open, mode="rb"))(path)


def sample_text(path: Path) -> tuple[str, str]:
    """The start of the file as text, and the file's encoding."""
    with open_bytes(path) as file:
        sample = file.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:
        sample = sample.rpartition(b"\n")[0] or sample  # do not end in the middle of a character
    matches = charset_normalizer.from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    if not matches:
        raise InputError("this is not text in UTF-8, UTF-16 or Windows-1252. Save the table as UTF-8.")
    # A table has too little prose for the library's ranking by language, and valid UTF-8 is never an accident.
    match = max(matches, key=lambda match: "utf_8" in match.could_be_from_charset)
    return str(match), match.encoding


def check_line_count(path: Path, values_per_line: int) -> None:
    """Refuse too large a file before parsing it. A compressed one is checked as it is read instead."""
    if path.suffix.lower() not in DECOMPRESSORS:
        with path.open("rb") as file:
            lines = -1  # the header
            while block := file.read(1 << 20):
                lines += block.count(b"\n")
                check_size(lines, lines * values_per_line)
