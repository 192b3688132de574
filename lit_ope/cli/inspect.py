"""`lit_ope inspect`: what a source holds and how it was read."""

import argparse
import json
from typing import Any

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.spaces import IS_BLANK
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.needs import ON_POLICY, Traits
from lit_ope.evaluation.study import Study
from lit_ope.sources.loading import load_episodes

QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1}


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit_ope inspect", description="Say what a log holds and how it was read.")
    parser.add_argument("--data", required=True, metavar="SOURCE", help="a file, a folder or a dataset's name")
    parser.add_argument("--columns", metavar="ROLE=NAME,...", help="a table's names, as in reward=click,action=item")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(args)
    summary = summarize(load_episodes(options.data, options.columns))
    print(json.dumps(summary, indent=2, allow_nan=False) if options.json else describe(summary))


def summarize(episodes: Episodes) -> dict[str, Any]:
    """Counts cover the whole log. Returns are undiscounted and leave out unfinished episodes, whose are unknown."""
    returns = episodes.returns()[episodes.endings != Ending.UNFINISHED]
    actions, final = episodes.actions, episodes.final_observations
    study = Study(episodes, 1.0, int(episodes.lengths.min()), on_policy=True, starts=episodes.features)
    lacking = {name: estimator.lacks(study, Traits()) for name, estimator in BY_NAME.items()}
    return {
        "episodes": len(episodes),
        "steps": episodes.steps,
        **{ending.name.lower(): int(np.count_nonzero(episodes.endings == ending)) for ending in Ending},
        "mean_return": float(returns.mean()) if returns.size else None,
        "std_return": float(returns.std()) if returns.size else None,
        "return_quantiles": _quantiles(returns) if returns.size else None,
        "length_quantiles": _quantiles(episodes.lengths),
        "observation_dim": episodes.observation_dim,
        "observation_names": list(episodes.observation_names),
        "blanks": {
            name.removesuffix(IS_BLANK): int(episodes.features[:, index].sum(dtype=np.float64))
            for index, name in enumerate(episodes.observation_names)
            if episodes.fills and index >= len(episodes.fills)
        },
        "final_observations": 0 if final is None else int(np.isfinite(final).all(axis=1).sum()),
        "action_dim": actions.shape[1] if actions is not None and actions.ndim == 2 else None,
        "action_count": episodes.action_count,
        "action_names": list(episodes.action_names),
        "propensities": episodes.log_probs is not None,
        "env_id": episodes.env_id,
        "columns": list(episodes.columns),
        "notes": list(episodes.notes),
        "estimators": [name for name, need in lacking.items() if need is None],
        "unmet_needs": {name: need for name, need in lacking.items() if need},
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
        "Estimators": _estimators(summary["estimators"]),
    }
    lines = [f"{label:<14}{text}" for label, text in rows.items()]
    for need in dict.fromkeys(summary["unmet_needs"].values()):
        names = ", ".join(name for name, lacking in summary["unmet_needs"].items() if lacking == need)
        lines.append(f"{'Cannot run':<14}{names}, for want of {need}")
    if summary["notes"]:
        lines += ["", *(f"- {note}" for note in summary["notes"])]
    return "\n".join(lines)


def _estimators(names: list[str]) -> str:
    on_policy = [name for name in names if ON_POLICY in BY_NAME[name].needs]
    others = [name for name in names if name not in on_policy]
    return f"for new policies: {', '.join(others) or 'none'}; for the logging policy: {', '.join(on_policy)}"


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
