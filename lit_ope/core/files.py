"""Where cached files live, and how to write a file so that a crash never leaves half of it."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs


def cache_dir(name: str) -> Path:
    """A folder in the user's cache, or under `LIT_OPE_CACHE` where that is set."""
    return Path(os.environ.get("LIT_OPE_CACHE") or platformdirs.user_cache_dir("lit_ope")) / name


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A sibling, because a rename is atomic only within one file system.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # name the file that the user knows
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: a NaN is an error here, not a surprise in someone's parser."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
