"""Progress bars that also suit a log file."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: int, initial: int = 0, show: bool = True) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(desc=description, total=total, initial=initial, disable=not show, mininterval=interval, unit="")
