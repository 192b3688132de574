"""report.html: one file, with no script and nothing fetched."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.report import words


def render_page(results: Mapping[str, Any]) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(number=words.number_text, interval=words.interval_text, checks=words.diagnostics_text)
    low, high = _axis(results)

    def position(number: float | None, open_end: float = 0.0) -> float:
        """Percent along the plot. An open end runs to the edge."""
        return open_end if number is None else round(100 * (number - low) / (high - low), 2)

    return environment.get_template("report.html.j2").render(
        results=results,
        decision=words.decision_text(results),
        words=words,
        labels={name: each.label for name, each in BY_NAME.items()} | results.get("labels", {}),
        position=position,
        ticks=_ticks(low, high),
    )


def _axis(results: Mapping[str, Any]) -> tuple[float, float]:
    rows = [results["behavior"], *results["policies"].values()]
    numbers = [number for row in rows for number in (row["value"], *row["interval"]) if number is not None] or [0.0]
    margin = 0.12 * (max(numbers) - min(numbers)) or 0.1 * abs(numbers[0]) or 1.0
    return min(numbers) - margin, max(numbers) + margin


def _ticks(low: float, high: float) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    return [float(tick) for tick in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high) if low < tick < high]
