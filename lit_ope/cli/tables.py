"""Results as terminal tables. Cells are `Text`, so a name with brackets is never read as markup."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lit_ope.report.words import VERDICTS, decision_text, improvement_text, interval_text, number_text, printable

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


def _text(words: str) -> Text:
    return Text(printable(words))


def print_table(columns: list[str], rows: list[list[str]], notes: list[str]) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    console = Console(highlight=False)
    console.print()
    console.print(table)
    console.print()
    for note in notes:
        console.print(_text(note), soft_wrap=True)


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
    if scores.report is not None:
        found = scores.report.results["policies"]["policy"]
        notes.append(
            " ".join(
                [f"Verdict: {VERDICTS[found['verdict']]}.", *found["reasons"][: found["verdict"] == "cannot_tell"]]
            )
        )
    print_table(["", "value", "95% interval"], rows, [*scores.notes, *notes, f"Run: {scores.folder}"])


def print_improvement(run: Path) -> None:
    if (results := run / "evaluation" / "results.json").exists():
        print_evaluation(json.loads(results.read_bytes()), results.parent)
    print(*map(printable, improvement_text(json.loads((run / "run.json").read_bytes()))))


def print_evaluation(results: Mapping[str, Any], folder: Path) -> None:
    def figures(found: Mapping[str, Any]) -> list[str]:
        return [number_text(found["value"]), "" if found["value"] is None else interval_text(found["interval"])]

    rows, notes = [["(logging policy)", *figures(results["behavior"]), "mc", ""]], []
    for name in results["ranking"]:
        found = results["policies"][name]
        rows.append([name, *figures(found), found["estimator"] or "", VERDICTS[found["verdict"]]])
        if found["verdict"] == "cannot_tell" and found["reasons"]:
            notes.append(f"{name}: {found['reasons'][0]}")
    closing = [" ".join(decision_text(results)).strip(), f"Report: {folder / 'report.html'}"]
    print_table(["policy", "value", "95% interval", "estimator", "verdict"], rows, notes + closing)
