"""Results as terminal tables. Cells are `Text`, so a name with brackets is never read as markup."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lit_ope.report.words import interval_text, number_text

if TYPE_CHECKING:
    from lit_ope.runs.testing import Scores

# label, metric, and the metrics of its interval
SCORE_ROWS: list[tuple[str, ...]] = [
    ("return of the logs", "data/mean_return"),
    ("return of the policy", "test/return", "test/return_lower", "test/return_upper"),
    ("normalised score", "test/normalized_score"),
    ("off-policy estimate", "ope/value", "ope/lower", "ope/upper"),
    ("DPE estimate (equation 4)", "ope/dpe"),
    ("action MSE, held out", "test/action_mse"),
    ("negative log-likelihood, held out", "test/nll"),
    ("value from real episodes (REAL)", "value/real", "value/lower", "value/upper"),
    ("value with synthetic episodes (SYN)", "value/syn", "value/lower", "value/upper"),
    ("real episodes", "value/episodes"),
]


def print_table(columns: list[str], rows: list[list[str]], notes: list[str]) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(highlight=False)
    console.print()
    console.print(table)
    console.print()
    for note in notes:
        console.print(Text(note), soft_wrap=True)


def print_scores(scores: "Scores") -> None:
    rows, notes = [], []
    for label, metric, *ends in SCORE_ROWS:
        if metric not in scores.metrics:
            continue
        value = scores.metrics[metric]
        interval = interval_text([scores.metrics[end] for end in ends]) if ends and value is not None else ""
        rows.append([label, number_text(value), interval])
        if metric in scores.reasons:
            notes.append(f"{label}: {scores.reasons[metric]}")
    print_table(["", "value", "95% interval"], rows, [*notes, f"Run: {scores.folder}"])
