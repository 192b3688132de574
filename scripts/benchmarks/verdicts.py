"""How often `lit_ope.evaluate`, with its defaults, is right about problems whose true values are known.

Run it as `python -m scripts.benchmarks.verdicts --seeds 1 2 3 --out DIR [PROBLEM ...]`. Each problem and seed is saved
in DIR and is not run again, so use a new DIR after changing the library.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import lit_ope
from scripts.benchmarks.common import kept, parser_for
from scripts.benchmarks.problems import PROBLEMS, Candidate, Truth

Record = dict[str, Any]

ALLOWED_ERRORS = 3  # an interval misses only if the simulated truth is this many standard errors outside it
NO_ANSWER = {"value": None, "interval": None, "verdict": "cannot_tell", "estimator": None}
HEADINGS = ("problem", "cases", "wrong verdicts", "issued that hold", "bounded", "decidable decided", "CPU seconds")


def judge(answer: Record, candidate: Candidate, logger: Truth) -> Record:
    """Compare one answer with the truth. Where the values are equal, both `better` and `worse` are wrong."""
    truth, verdict = candidate.truth, answer["verdict"]
    low, high = answer["interval"] or (None, None)
    slack = ALLOWED_ERRORS * truth.error
    right = (verdict == "better" and truth.value > logger.value) or (verdict == "worse" and truth.value < logger.value)
    return {
        "truth": truth.value,
        "truth_error": truth.error,
        "logger": logger.value,
        "value": answer["value"],
        "interval": [low, high],
        "verdict": verdict,
        "estimator": answer["estimator"],
        "wrong": verdict != "cannot_tell" and not right,
        "issued": (low, high) != (None, None),
        "missed": (low is not None and low > truth.value + slack) or (high is not None and high < truth.value - slack),
        "bounded": low is not None and high is not None,
        "decidable": candidate.decidable,
        "decided": candidate.decidable and right,
    }


def run(name: str, seed: int) -> Record:
    """Evaluate one log with an empty model cache. A refused log counts as no answer about any candidate."""
    problem, refusal = PROBLEMS[name](np.random.default_rng(seed)), None
    policies = {key: candidate.policy for key, candidate in problem.candidates.items()}
    with tempfile.TemporaryDirectory() as os.environ["LIT_OPE_CACHE"]:
        started = time.process_time()
        try:
            answers = lit_ope.evaluate(problem.log, policies, gamma=1, seed=seed, progress=False).to_dict()["policies"]
        except lit_ope.InputError as error:
            answers, refusal = dict.fromkeys(policies, NO_ANSWER), str(error)
        seconds = time.process_time() - started
    cases = {key: judge(answers[key], candidate, problem.logger) for key, candidate in problem.candidates.items()}
    return {"problem": name, "seed": seed, "cpu_seconds": seconds, "refusal": refusal, "cases": cases}


def load_or_run(name: str, seed: int, folder: Path) -> Record:
    return kept(folder / f"{name}-{seed}.json", lambda: run(name, seed))


def number(value: float | None) -> str:
    return "none" if value is None else f"{value:.5g}"


def describe(record: Record, key: str) -> str:
    case = record["cases"][key]
    flags = {
        "WRONG": case["wrong"],
        "MISSED": case["missed"],
        "UNDECIDED": case["decidable"] and case["verdict"] == "cannot_tell",
        f"REFUSED: {record['refusal']}": record["refusal"] is not None,
    }
    line = (
        f"{record['problem']} seed {record['seed']} {key}: {case['verdict']} by {case['estimator']}, "
        f"{number(case['value'])} in [{', '.join(map(number, case['interval']))}]; "
        f"true {number(case['truth'])} against {number(case['logger'])}"
    )
    return "  ".join([line, *(flag for flag, raised in flags.items() if raised)])


def totals(label: str, records: list[Record]) -> tuple[object, ...]:
    cases = [case for record in records for case in record["cases"].values()]
    wrong, issued, missed, bounded, decided, decidable = (
        sum(case[key] for case in cases) for key in ("wrong", "issued", "missed", "bounded", "decided", "decidable")
    )
    seconds = sum(record["cpu_seconds"] for record in records)
    held = f"{issued - missed} of {issued}"
    return label, len(cases), wrong, held, bounded, f"{decided} of {decidable}", f"{seconds:.0f}"


def markdown(records: dict[str, list[Record]]) -> str:
    rows = [HEADINGS, ("---",) * len(HEADINGS), *(totals(f"`{name}`", found) for name, found in records.items())]
    rows.append(totals("total", [record for found in records.values() for record in found]))
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=f"by default all: {', '.join(PROBLEMS)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    options = parser.parse_args()
    if unknown := [name for name in options.problems if name not in PROBLEMS]:
        parser.error(f"no problem is called {', '.join(unknown)}. Choose from {', '.join(PROBLEMS)}.")
    options.out.mkdir(parents=True, exist_ok=True)
    records: dict[str, list[Record]] = {name: [] for name in options.problems or PROBLEMS}
    for seed in dict.fromkeys(options.seeds):
        for name, found in records.items():
            record = load_or_run(name, seed, options.out)
            found.append(record)
            for key in record["cases"]:
                print(describe(record, key), flush=True)
    print(f"\n{markdown(records)}\n\nAn issued interval has at least one end, and a bounded one has both.")


if __name__ == "__main__":
    main()
