"""Results in plain words, for the terminal and the page alike."""

from collections.abc import Sequence


def number_text(number: float | None) -> str:
    if number is None:
        return "none"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.4g}"


def interval_text(interval: Sequence[float | None]) -> str:
    lower, upper = interval
    if lower is None:
        return "no bounds" if upper is None else f"at most {number_text(upper)}"
    return f"at least {number_text(lower)}" if upper is None else f"{number_text(lower)} to {number_text(upper)}"
