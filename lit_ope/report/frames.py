"""The results as tables, for a notebook and for W&B."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from lit_ope.report.decision import overall
from lit_ope.report.improvement import action_text, condition_text
from lit_ope.report.words import in_order, relative_gain

ENDS = ("lower", "upper")


def _flat(found: Mapping[str, Any], name: str = "") -> dict[str, Any]:
    ends = zip((f"{name}_{end}".lstrip("_") for end in ENDS), found["interval"], strict=True)
    return {name or "value": found["value"], **dict(ends)}


def _outcome(results: Mapping[str, Any], policy: str, name: str, found: Mapping[str, Any]) -> dict[str, Any]:
    outcome = found["outcomes"][name]
    row = {"policy": policy, "outcome": name, **_flat(outcome), "limit": outcome.get("limit")}
    if "gain" in outcome:
        row |= _flat(outcome["gain"], "gain") | {"relative_gain": relative_gain(results, name, outcome["gain"])}
        row |= {"verdict": outcome["verdict"], "overall": overall(results, found)}
    return row


def frames(results: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    ranked = in_order(results)
    everyone = [("(logging policy)", results["behavior"]), *ranked.items()]
    stage = results["improvement"] or {"rules": [], "frontier": None}
    rows = {
        "policies": [
            {
                "policy": name,
                **_flat(found),
                "estimator": found["estimator"],
                "verdict": found["verdict"],
                **_flat(found["gain"], "gain"),
            }
            | {key: found[key] for key in ("agreement", "sensitivity", "episodes_needed", "unproven")}
            for name, found in ranked.items()
        ],
        "outcomes": [
            _outcome(results, name, outcome, found) for name, found in everyone for outcome in results["outcomes"]
        ],
        "tree": [
            {"if": condition_text(rule), "then": action_text(rule), "share": rule["share"]} for rule in stage["rules"]
        ],
        "frontier": [
            {**_flat(point["total"], "total"), **_flat(point["gain"], "gain")}
            for point in (stage["frontier"] or {"points": []})["points"]
        ],
        "comparisons": [
            {"a": pair["a"], "b": pair["b"], **_flat(pair), "verdict": pair["verdict"]}
            for pair in results["comparisons"]
        ],
        "groups": [
            {
                "policy": name,
                "column": column,
                "level": level,
                "episodes": group["episodes"],
                **_flat(group),
                **_flat(group["gain"], "gain"),
                "verdict": group["verdict"],
            }
            for name, found in ranked.items()
            for column, groups in found["groups"].items()
            for level, group in groups.items()
        ],
        "risk": [
            {
                "policy": name,
                **_flat(found["risk"]["quantile_10"], "quantile_10"),
                **_flat(found["risk"]["cvar_10"], "cvar_10"),
            }
            for name, found in everyone
        ],
        "returns": [
            {"policy": name, "share_below": (index + 1) / 20, "return": value}
            for name, found in everyone
            for index, value in enumerate(found["risk"]["quantiles"])
        ],
        "actions": [{"policy": name, **row} for name, found in ranked.items() for row in found["actions"]],
        "rules": [{"policy": name, **row} for name, found in ranked.items() for row in found["rules"]],
        "estimates": [
            {"policy": name, "estimator": estimator, **_flat(each), "supported": each["supported"]}
            | {key: each.get(key) for key in ("ess", "far_share", "backtest_error", "backtest_noise")}
            for name, found in everyone
            for estimator, each in found["estimates"].items()
        ],
    }
    return {name: pd.DataFrame(table) for name, table in rows.items()}
