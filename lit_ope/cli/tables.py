"""Results as terminal tables. Cells are `Text`, so a name with brackets is never read as markup."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lit_ope.core.names import printable
from lit_ope.report.decision import OVERALL, decision_text, evidence_text, overall
from lit_ope.report.improvement import action_text, condition_text, improvement_text, tree_notes
from lit_ope.report.record import with_defaults
from lit_ope.report.words import advice_text, in_order, interval_text, number_text, verdict_text

if TYPE_CHECKING:
    from lit_ope.runs.testing import Scores

# label, metric, and the metrics of its interval
SCORE_ROWS: list[tuple[str, ...]] = [
    ("return of the logs", "data/mean_return"),
    ("return of the policy", "test/return", "test/return_lower", "test/return_upper"),
    ("normalised score", "test/normalized_score"),
    ("off-policy estimate", "ope/value", "ope/lower", "ope/upper"),
    ("return of @best", "best/test/return", "best/test/return_lower", "best/test/return_upper"),
    ("normalised score of @best", "best/test/normalized_score"),
    ("off-policy estimate of @best", "best/ope/value", "best/ope/lower", "best/ope/upper"),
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
                [f"Verdict: {verdict_text(found['verdict'])}.", *found["reasons"][: found["verdict"] == "cannot_tell"]]
            )
        )
    print_table(["", "value", "95% interval"], rows, [*scores.notes, *notes, f"Run: {scores.folder}"])


def print_improvement(run: Path) -> None:
    if (results := run / "improvement" / "results.json").exists():
        print_evaluation(with_defaults(json.loads(results.read_bytes())), results.parent, reading=False)
    print(*map(printable, improvement_text(json.loads((run / "run.json").read_bytes()), run)), sep="\n")


def _figures(found: Mapping[str, Any]) -> list[str]:
    return [number_text(found["value"]), "" if found["value"] is None else interval_text(found["interval"])]


def _outcomes(results: Mapping[str, Any]) -> list[list[str]]:
    rows = []
    for policy, found in [("(logging policy)", results["behavior"]), *in_order(results).items()]:
        is_compared = "gain" in found and policy != results["baseline"]
        title = f"{policy}: {OVERALL[overall(results, found)]}" if is_compared else policy
        for name, outcome in found["outcomes"].items():
            change = (
                [number_text(outcome["gain"]["value"], signed=True), outcome["verdict"]] if is_compared else ["", ""]
            )
            states = [word.replace("_", " ") for word in (*change, outcome.get("limit", ""))]
            rows.append([title, name, *_figures(outcome), *states])
            title = ""
    return rows


def print_evaluation(results: Mapping[str, Any], folder: Path, reading: bool = True) -> None:
    logs, sections = results["behavior"], [f"Read: {note}" for note in results["data"]["notes"]]
    rows, subjects = (
        [["(logging policy)", *_figures(logs), "mc", ""]],
        {why: ["the logging policy"] for why in logs["reasons"]},
    )
    groups = []
    for name, found in in_order(results).items():
        rows.append(
            [
                name,
                *_figures(found),
                found["estimator"] or "",
                "baseline" if name == results["baseline"] else verdict_text(found["verdict"], results["baseline"]),
            ]
        )
        for why in [*(found["reasons"] if found["estimator"] else found["reasons"][:1]), *advice_text(results, name)]:
            subjects.setdefault(why, []).append(name)
        for column, levels in found["groups"].items() if name != results["baseline"] else ():
            groups += [
                [
                    name,
                    f"{column}: {level}",
                    *_figures(group["gain"]),
                    verdict_text(group["verdict"], results["baseline"]),
                ]
                for level, group in levels.items()
            ]
    for line in sections * reading:
        Console(highlight=False).print(_text(line), soft_wrap=True)
    if groups:
        print_table(["policy", "group", "gain", "95% interval", "verdict"], groups, [])
    if results["improvement"] and (rules := results["improvement"]["rules"]):
        lines = [[condition_text(rule), action_text(rule), f"{rule['share']:.0%}"] for rule in rules]
        print_table(["if", "then", "share"], lines, tree_notes(results))
    notes = [f"{', '.join(names)}: {why}" for why, names in subjects.items()]
    closing = [" ".join(decision_text(results)).strip(), f"Report: {folder / 'report.html'}"]
    notes += evidence_text(results) + closing
    if len(results["outcomes"]) > 1 or any(each["limit"] is not None for each in results["outcomes"].values()):
        print_table(
            ["policy", "outcome", "value", "95% interval", "gain", "verdict", "limit"], _outcomes(results), notes
        )
    else:
        print_table(["policy", "value", "95% interval", "estimator", "verdict"], rows, notes)
