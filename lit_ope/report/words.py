"""Results in plain words, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any


def number_text(number: float | None) -> str:
    if number is None:
        return "none"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.4g}"


def interval_text(interval: Sequence[float | None]) -> str:
    lower, upper = interval
    if lower is None:
        return "no bounds" if upper is None else f"at most {number_text(upper)}"
    return f"at least {number_text(lower)}" if upper is None else f"{number_text(lower)} to {number_text(upper)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def verdict_text(verdict: str, baseline: str | None = None) -> str:
    return (
        "cannot tell" if verdict == "cannot_tell" else f"{verdict} than {'the logs' if baseline is None else baseline}"
    )


NO_PROPENSITIES = (
    "The log has no propensities, so every value assumes that the logging policy acted on nothing but the observations."
)
NO_CONFOUNDING = "For {}, the value assumes that the logging policy acted on nothing but the observations."


def in_order(results: Mapping[str, Any]) -> dict[str, Any]:
    """The candidates that are ranked, best first, and then those that have no value."""
    return {name: results["policies"][name] for name in (*results["ranking"], *results["policies"])}


def decision_text(results: Mapping[str, Any]) -> tuple[str, str]:
    """The decision in one sentence, and what to know beside it."""
    decision, *beside = _decision(results)
    beside += _harms(results)
    if assuming := [name for name, found in results["policies"].items() if found["assumes_no_confounding"]]:
        beside.append(
            NO_CONFOUNDING.format(_some(assuming, "and")) if results["data"]["propensities"] else NO_PROPENSITIES
        )
    return decision, " ".join(filter(None, beside))


def _decision(results: Mapping[str, Any]) -> list[str]:
    behavior, baseline = results["behavior"], results["baseline"]
    policies = {name: found for name, found in in_order(results).items() if name != baseline}
    other = "the logging policy" if baseline is None else f"“{baseline}”"
    if not results["policies"]:
        if behavior["value"] is None:
            return ["The logs cannot say what the logging policy is worth.", *behavior["reasons"]]
        worth = f"The logging policy is worth {number_text(behavior['value'])}."
        return [worth, f"95% interval: {interval_text(behavior['interval'])}."]
    better = [name for name, found in policies.items() if found["verdict"] == "better"]
    unknown = sum(found["verdict"] == "cannot_tell" for found in policies.values())
    if len(policies) == 1 and not better:
        name = next(iter(policies))
        return [
            f"The logs cannot tell whether “{name}” is better than {other}."
            if unknown
            else f"Keep {other}: “{name}” is worse."
        ]
    undecided = f"The logs cannot tell for {unknown} of the {len(policies)} candidates." * bool(unknown)
    if not better:
        return (
            [f"No candidate is shown to be better than {other}.", undecided]
            if unknown or not policies
            else [f"Keep {other}: every candidate is worse."]
        )
    best, gain = better[0], policies[better[0]]["gain"]
    gains = f"It gains {number_text(gain['value'])} ({interval_text(gain['interval'])})." * (gain["value"] is not None)
    rivals = [name for name in ties(results, best) if name in better]
    tie = f"The logs do not separate it from {_some(rivals)}." * bool(rivals)
    rank = "the top candidate that is " * (len(policies) > 1)
    harmful = ", but worse for some" * bool(harmed_groups(policies[best]))
    return [f"“{best}” is {rank}shown to be better than {other}{harmful}.", gains, tie, undecided]


def _some(names: Sequence[str], joint: str = "or") -> str:
    shown = [f"“{name}”" for name in names[:3]] + [f"{len(names) - 3} more"] * (len(names) > 3)
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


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


def rule_text(rule: Mapping[str, Any], discrete: bool) -> str:
    where = f"Where {rule['where']} ({rule['share']:.0%} of steps)" if rule["where"] else "Over all steps"
    if discrete:
        return (
            f"{where}, it chooses “{rule['action']}” {rule['proposed']:.0%} of the time, "
            f"and the log did {rule['logged']:.0%}."
        )
    proposed, logged = number_text(rule["proposed"]), number_text(rule["logged"])
    return f"{where}, its {rule['action']} is {proposed}, and the log's is {logged}."


def advice_text(results: Mapping[str, Any], name: str) -> list[str]:
    """What would settle a candidate's verdict, or overturn it."""
    found, lines = results["policies"][name], []
    if needed := found["episodes_needed"]:
        lines.append(
            f"If its gain is as estimated, about {needed:,} episodes in all would settle it. "
            f"The log has {results['data']['episodes']:,}."
        )
    if part := found["partial_overlap"]:
        gain = part["gain"]
        lines.append(
            f"Followed only where there is overlap, it gains {number_text(gain['value'])} an episode over the logging "
            f"policy ({interval_text(gain['interval'])}). That leaves out {part['share_left_out']:.1%} of the steps. "
            f"A gain of {number_text(part['to_overturn'])} on each of those would cancel it."
        )
    for rule in found["to_try"]:
        lines.append(
            "More episodes from the logging policy would not help: the candidate's own actions must be tried. "
            + rule_text(rule, results["data"]["discrete"])
        )
    if odds := found["sensitivity"]:
        size = f"{max(odds, 1.01):.3g}" if odds < 100 else "over 100"
        lines.append(
            "To overturn this, something that the log leaves out would have to change "
            f"the odds of an action by a factor of {size}."
        )
    return lines


def improvement_text(run: Mapping[str, Any]) -> list[str]:
    """How the improvement stage of a run ended, from its run.json."""
    if (outcome := run.get("improvement")) is None:
        return []
    if outcome["improved"]:
        return ["The run kept the improved policy. It was judged on episodes that the optimiser never saw."]
    return [f"The run kept the imitating policy. {outcome['reason']}"]


def diagnostics_text(estimate: Mapping[str, Any]) -> str:
    """The checks behind one estimate."""
    phrases = {
        "ess": "effective sample size {:,.1f}",
        "mean_weight": "mean weight {:.3g}",
        "max_weight_share": "{:.1%} of the weight on one episode",
        "far_share": "{:.0%} of steps far from the logs",
        "surprising_share": "{:.0%} of actions unusual for the logs",
        "effective_steps": "effective number of steps {:,.0f}",
        "negative_share": "{:.0%} of the weight negative",
        "backtest_error": "held-out episodes put the model's error at {:+.3g}",
        "disagreement": "simulators disagree {:.1f} times as much as on the logs",
    }
    return "; ".join(phrase.format(estimate[key]) for key, phrase in phrases.items() if estimate.get(key) is not None)
