"""`lit_ope inspect`: what a source holds, how it was read, and what `evaluate` will do with it."""

import argparse
import json
from typing import Any

import numpy as np

from lit_ope.core.episodes import Ending
from lit_ope.core.names import printable
from lit_ope.evaluation.study import Study
from lit_ope.sources.loading import load_episodes

QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1}


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit_ope inspect", description="Say what a log holds and what it allows.")
    parser.add_argument("--data", required=True, metavar="SOURCE", help="a file, a folder or a dataset's name")
    parser.add_argument("--columns", metavar="ROLE=NAME,...", help="a table's names, as in reward=click,action=item")
    parser.add_argument("--gamma", type=float, default=1.0, help="as for `evaluate` (default: 1)")
    parser.add_argument("--horizon", type=int, help="as for `evaluate`")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(args)
    study = Study.of(load_episodes(options.data, options.columns, options.horizon), options.gamma, options.horizon)
    summary = summarize(study)
    if not options.json:
        print(describe(summary), flush=True)

    from lit_ope.evaluation.forecast import forecast  # it needs torch, so the facts are printed first

    summary |= forecast(study)
    print(json.dumps(summary, indent=2, allow_nan=False) if options.json else describe_forecast(summary))


def summarize(study: Study) -> dict[str, Any]:
    """Counts cover the whole log. Returns are undiscounted and leave out unfinished episodes, whose are unknown."""
    episodes, schema = study.source, study.source.schema
    finished = np.flatnonzero(episodes.endings != Ending.UNFINISHED)
    returns, weights = episodes.returns()[finished], episodes.relative_weights[finished]
    mean = float(np.average(returns, weights=weights)) if returns.size else None
    actions, final = episodes.actions, episodes.final_observations
    blanks = episodes.features[:, len(schema.raw_names) :].sum(axis=0, dtype=np.float64)
    return {
        "episodes": len(episodes),
        "steps": episodes.steps,
        **{ending.name.lower(): int(np.count_nonzero(episodes.endings == ending)) for ending in Ending},
        "mean_return": mean,
        "std_return": None if mean is None else float(np.average((returns - mean) ** 2, weights=weights) ** 0.5),
        "return_quantiles": None if mean is None else _quantiles(episodes.returns()[episodes.in_proportion(finished)]),
        "length_quantiles": _quantiles(episodes.lengths),
        "observation_dim": episodes.observation_dim,
        "observation_names": list(episodes.observation_names),
        "blanks": {schema.raw_names[gap]: int(count) for gap, count in zip(schema.gaps, blanks, strict=False)},
        "final_observations": 0 if final is None else int(np.isfinite(final).all(axis=1).sum()),
        "action_dim": actions.shape[1] if actions is not None and actions.ndim == 2 else None,
        "action_count": episodes.action_count,
        "action_names": list(episodes.action_names),
        "propensities": episodes.log_probs is not None,
        "env_id": episodes.env_id,
        "columns": list(episodes.columns),
        "notes": list(episodes.notes),
    }


def describe(summary: dict[str, Any]) -> str:
    rows = {
        "Episodes": f"{summary['episodes']:,}",
        "Steps": f"{summary['steps']:,}",
        "Endings": ", ".join(f"{summary[ending.name.lower()]:,} {ending.name.lower()}" for ending in Ending),
        "Length": _spread(summary["length_quantiles"]),
        "Return": _returns(summary),
        "Observations": _observations(summary),
        "Actions": _actions(summary),
        "Propensities": "logged" if summary["propensities"] else "none",
        "Environment": summary["env_id"] or "not named",
    }
    lines = [f"{label:<14}{text}" for label, text in rows.items()]
    if summary["notes"]:
        lines += ["", *(f"- {note}" for note in summary["notes"])]
    return "\n".join(map(printable, lines))


def describe_forecast(summary: dict[str, Any]) -> str:
    if summary["question"]:
        return f"\n`evaluate` will stop, because {summary['question']}"
    lines = ["", "`evaluate` will try these estimators, in order, until the answer is settled:"]
    lines += [f"  for {kind}: {', '.join(names) or 'none'}" for kind, names in summary["ladder"].items()]
    for need in dict.fromkeys(summary["unmet_needs"].values()):
        names = ", ".join(name for name, lacking in summary["unmet_needs"].items() if lacking == need)
        lines.append(f"It cannot run {names}, for want of {need}.")
    return "\n".join(map(printable, [*lines, *(f"Warning: {warning}" for warning in summary["warnings"])]))


def _quantiles(values: np.ndarray) -> dict[str, float]:
    return dict(zip(QUANTILES, np.quantile(values, list(QUANTILES.values())).tolist(), strict=True))


def _spread(quantiles: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.6g}" for name, value in quantiles.items())


def _returns(summary: dict[str, Any]) -> str:
    if summary["mean_return"] is None:
        return "unknown: no episode is finished"
    scope = " over finished episodes" if summary["unfinished"] else ""
    centre = f"mean {summary['mean_return']:.6g}, std {summary['std_return']:.6g}"
    return f"{centre}{scope} ({_spread(summary['return_quantiles'])})"


def _observations(summary: dict[str, Any]) -> str:
    if not summary["observation_dim"]:
        return "none"
    return f"size {summary['observation_dim']}, with the final one in {summary['final_observations']:,} episodes"


def _actions(summary: dict[str, Any]) -> str:
    if summary["action_count"]:
        return f"{summary['action_count']} discrete"
    return f"continuous, size {summary['action_dim']}" if summary["action_dim"] else "none"
