"""The decision that the results support, in a manager's words."""

from collections.abc import Mapping, Sequence
from typing import Any

from lit_ope.report.words import (
    counted,
    episode_noun,
    gain_text,
    in_order,
    interval_text,
    limit_text,
    number_text,
    reference,
)

NO_PROPENSITIES = (
    "The log has no propensities, so every value assumes that the logging policy acted on nothing but the observations."
)
NO_CONFOUNDING = "For {}, the value assumes that the logging policy acted on nothing but the observations."
# What all outcomes and limits together say of a candidate, from the most to the least fit to adopt.
OVERALL = {
    "better": "better",
    "complies": "meets the limits",
    "trade_off": "a trade-off",
    "limit_unknown": "limit not shown",
    "cannot_tell": "cannot tell",
    "breaks": "breaks a limit",
    "worse": "worse",
}


def decision_text(results: Mapping[str, Any]) -> tuple[str, str]:
    """The decision in one sentence, and what to know beside it."""
    decision, *beside = _decision(results)
    beside += _harms(results)
    for name, found in results["policies"].items():
        beside += [f"“{name}” is unproven. {found['unproven']}"] if found["unproven"] else []
    if assuming := [name for name, found in results["policies"].items() if found["assumes_no_confounding"]]:
        beside.append(
            NO_CONFOUNDING.format(_some(assuming, "and")) if results["data"]["propensities"] else NO_PROPENSITIES
        )
    return decision, " ".join(filter(None, beside))


def _with(found: Mapping[str, Any], key: str, value: str) -> list[str]:
    return [name for name, outcome in found["outcomes"].items() if outcome.get(key) == value]


def _changes(results: Mapping[str, Any], found: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The outcomes that are shown to be better, and worse. For one with a limit, only the limit counts."""
    reward, *others = results["outcomes"]
    counting = [reward, *(name for name in others if results["outcomes"][name]["limit"] is None)]
    better, worse = (
        [name for name in _with(found, "verdict", each) if name in counting] for each in ("better", "worse")
    )
    return better, worse


def overall(results: Mapping[str, Any], found: Mapping[str, Any]) -> str:
    """A key of `OVERALL`."""
    better, worse = _changes(results, found)
    must_change = bool(_with(reference(results), "limit", "broken"))
    if _with(found, "limit", "broken"):
        return "breaks"
    if worse and not better and not must_change:
        return "worse"
    if _with(found, "limit", "cannot_tell"):
        return "limit_unknown"
    if better and not worse:
        return "better"
    return "complies" if must_change else "trade_off" if better else "cannot_tell"


def _decision(results: Mapping[str, Any]) -> list[str]:
    behavior, baseline = results["behavior"], results["baseline"]
    policies = {name: found for name, found in in_order(results).items() if name != baseline}
    other = "the logging policy" if baseline is None else f"“{baseline}”"
    if not results["policies"]:
        if behavior["value"] is None:
            return ["The logs cannot say what the logging policy is worth.", *behavior["reasons"]]
        worth = f"The logging policy is worth {number_text(behavior['value'])}."
        return [worth, f"95% interval: {interval_text(behavior['interval'])}."]
    standings = {name: overall(results, found) for name, found in policies.items()}
    unknown = sum(each == "cannot_tell" for each in standings.values())
    undecided = f"The logs cannot tell for {unknown} of the {len(policies)} candidates."
    undecided *= bool(unknown) and len(policies) > 1
    best = min(policies, key=lambda name: list(OVERALL).index(standings[name]), default=None)
    if best is None or (len(policies) > 1 and standings[best] == "cannot_tell"):
        return [f"No candidate is shown to be better than {other}.", undecided]
    if len(policies) > 1 and standings[best] == "worse":
        return [f"Keep {other}: every candidate is worse."]
    rivals = [name for name in ties(results, best) if standings.get(name) == standings[best] == "better"]
    breaking = [name for name in policies if standings[name] == "breaks" and name != best]
    return [
        _headline(results, best, other, is_alone=len(policies) == 1),
        _gains(results, policies[best]),
        f"The logs do not separate it from {_some(rivals)}." * bool(rivals),
        f"A limit rules out {_some(breaking, 'and')}." * bool(breaking),
        undecided,
    ]


def _headline(results: Mapping[str, Any], name: str, other: str, is_alone: bool) -> str:
    found = results["policies"][name]
    better, worse = (_listed(names) for names in _changes(results, found))

    def limits(status: str, of: Mapping[str, Any] = found) -> str:
        return _listed([limit_text(results, outcome) for outcome in _with(of, "limit", status)])

    on = f" on {better}" * (len(results["outcomes"]) > 1)
    gains = f"is better on {better}, but " * bool(better)
    within = f", and keeps {limits('met')}" * bool(limits("met"))
    rank = "the top candidate that is " * (not is_alone)
    harmful = ", but worse for some" * bool(harmed_groups(found))
    subject = "the trained policy" if results["improvement"] else f"“{name}”"
    headlines = {
        "better": f"{subject} is {rank}shown to be better than {other}{on}{within}{harmful}.",
        "complies": f"{subject} keeps {limits('broken', reference(results))}, which {other} does not.",
        "trade_off": f"{subject} is a trade-off: better than {other} on {better}, and worse on {worse}.",
        "limit_unknown": f"{subject} {gains}is not shown to keep {limits('cannot_tell')}.",
        "cannot_tell": f"The logs cannot tell whether {subject} is better than {other}.",
        "breaks": f"{subject} {gains}does not keep {limits('broken')}.",
        "worse": f"Keep {other}: {subject} is worse{f' on {worse}' * (len(results['outcomes']) > 1)}.",
    }
    headline = headlines[overall(results, found)]
    return headline[0].upper() + headline[1:]


def _gains(results: Mapping[str, Any], found: Mapping[str, Any]) -> str:
    """The reward's, and those of the other outcomes that are shown to change."""
    gains = [
        f"{name} by {gain_text(results, name, outcome['gain'])}"
        for place, (name, outcome) in enumerate(found["outcomes"].items())
        if outcome["gain"]["value"] is not None and (place == 0 or outcome["verdict"] != "cannot_tell")
    ]
    is_told = gains and overall(results, found) not in ("cannot_tell", "worse")
    return f"Per {episode_noun(results)}, it changes {_listed(gains)}." if is_told else ""


def _listed(parts: Sequence[str], joint: str = "and") -> str:
    return f" {joint} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _some(names: Sequence[str], joint: str = "or") -> str:
    return _listed([f"“{name}”" for name in names[:3]] + [f"{len(names) - 3} more"] * (len(names) > 3), joint)


def ties(results: Mapping[str, Any], name: str) -> list[str]:
    """The candidates with a value that cannot be told from this one's."""
    pairs = [pair for pair in results["comparisons"] if pair["verdict"] == "cannot_tell" and pair["value"] is not None]
    return [pair["b"] if pair["a"] == name else pair["a"] for pair in pairs if name in (pair["a"], pair["b"])]


def harmed_groups(found: Mapping[str, Any]) -> list[str]:
    levels = ((column, level, group) for column, groups in found["groups"].items() for level, group in groups.items())
    return [f"{column} is {level}" for column, level, group in levels if group["verdict"] == "worse"]


def _harms(results: Mapping[str, Any]) -> list[str]:
    """For the candidates that someone might still adopt."""
    standing = [name for name in results["ranking"] if results["policies"][name]["verdict"] != "worse"]
    harms = {name: harmed_groups(results["policies"][name]) for name in standing}
    lines = [
        f"“{name}” is shown to do harm where {', and where '.join(groups)}." for name, groups in harms.items() if groups
    ]
    return lines[:3] + [f"{counted(len(lines) - 3, 'more candidate')} would also harm some group."] * (len(lines) > 3)


def evidence_text(results: Mapping[str, Any]) -> list[str]:
    """Which episodes trained each policy, and which tested it."""
    noun, stage, lines = episode_noun(results), results["improvement"], []
    total = results["data"]["episodes"]
    if stage and not stage["folds"]:
        trained, tested = counted(stage["trained_episodes"], noun), f"{stage['tested_episodes']:,}"
        return [f"The policy was trained and chosen on {trained}. The other {tested} tested it."]
    for name, found in results["policies"].items():
        if found["cross_fitted"]:
            lines.append(
                f"“{name}” was trained on this log. Each {noun} tested a copy that was trained in the same way "
                f"without it, so the verdict is about that way of training."
            )
        elif (tested := found["test_episodes"] or total) < total:
            lines.append(f"“{name}” was trained on part of this log, which leaves {counted(tested, noun)} to test it.")
    return lines
