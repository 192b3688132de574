"""report.html: one file, with no script and nothing fetched."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.report import decision, improvement, words


class Axis:
    """A horizontal scale that holds some numbers. Places on it are percentages."""

    def __init__(self, numbers: Iterable[float | None]) -> None:
        known = [number for number in numbers if number is not None] or [0.0]
        margin = 0.12 * (max(known) - min(known)) or 0.1 * abs(known[0]) or 1.0
        self.low, self.high = min(known) - margin, max(known) + margin

    @classmethod
    def of(cls, estimates: Iterable[Mapping[str, Any]], *more: float) -> "Axis":
        return cls([*more, *(number for found in estimates for number in (found["value"], *found["interval"]))])

    def at(self, number: float | None, open_end: float = 0.0) -> float:
        """An open end runs to the edge."""
        return open_end if number is None else round(100 * (number - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10((self.high - self.low) / 5))
        step = steps[steps >= (self.high - self.low) / 5][0]
        return (np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step + 0.0).tolist()


def render_page(results: Mapping[str, Any]) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(number=words.number_text, interval=words.interval_text, checks=words.diagnostics_text)
    environment.filters["percent"] = "{:.0%}".format
    return environment.get_template("page.html.j2").render(
        results=results,
        ranked=words.in_order(results),
        pairs={(pair["a"], pair["b"]): pair for pair in results["comparisons"]},
        noun=words.episode_noun(results),
        words=words,
        deciding=decision,
        improving=improvement,
        labels={name: each.label for name, each in BY_NAME.items()} | results["labels"],
        Axis=Axis,
    )
