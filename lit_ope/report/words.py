"""Results in plain words, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any


def number_text(number: float | None, signed: bool = False) -> str:
    if number is None:
        return "none"
    return format(number, "+" * signed + (",.0f" if 1000 <= abs(number) < 1e9 else ".4g"))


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


def in_order(results: Mapping[str, Any]) -> dict[str, Any]:
    """The candidates that are ranked, best first, and then those that have no value."""
    return {name: results["policies"][name] for name in (*results["ranking"], *results["policies"])}


def episode_noun(results: Mapping[str, Any]) -> str:
    return "row" if results["data"]["episodes"] == results["data"]["steps"] else "episode"


def reference(results: Mapping[str, Any]) -> Mapping[str, Any]:
    """The policy that the gains are measured from."""
    return results["behavior"] if results["baseline"] is None else results["policies"][results["baseline"]]


def limit_text(results: Mapping[str, Any], name: str) -> str:
    outcome = results["outcomes"][name]
    return f"{name} at {number_text(outcome['limit'])} or {'less' if outcome['minimize'] else 'more'}"


def relative_gain(results: Mapping[str, Any], name: str, gain: Mapping[str, Any]) -> float | None:
    """As a share of the reference's value, unless that may be 0."""
    lower, upper = (base := reference(results)["outcomes"][name])["interval"]
    is_clear = base["value"] and ((lower or 0) > 0 or (upper or 0) < 0)
    return gain["value"] / abs(base["value"]) if is_clear and gain["value"] is not None else None


def gain_text(results: Mapping[str, Any], name: str, gain: Mapping[str, Any]) -> str:
    share = relative_gain(results, name, gain)
    percentage = "" if share is None else f"{share:+.1%}; "
    return f"{number_text(gain['value'], signed=True)} ({percentage}{interval_text(gain['interval'])})"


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
            f"If its gain is as estimated, about {counted(needed, episode_noun(results))} in all would settle it. "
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
