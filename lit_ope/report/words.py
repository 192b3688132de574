"""Results in plain words, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any


def printable(words: str) -> str:
    """A user's name may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in words)


def number_text(number: float | None) -> str:
    if number is None:
        return "none"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.4g}"


def interval_text(interval: Sequence[float | None]) -> str:
    lower, upper = interval
    if lower is None:
        return "no bounds" if upper is None else f"at most {number_text(upper)}"
    return f"at least {number_text(lower)}" if upper is None else f"{number_text(lower)} to {number_text(upper)}"


VERDICTS = {"better": "better than the logs", "worse": "worse than the logs", "cannot_tell": "cannot tell"}


NO_PROPENSITIES = (
    "The log has no propensities, so every value assumes that the logging policy acted on nothing but the observations."
)


def decision_text(results: Mapping[str, Any]) -> tuple[str, str]:
    """The decision in one sentence, and what to know beside it."""
    decision, beside = _decision(results)
    assumed = bool(results["policies"]) and results["data"].get("propensities") is False
    return decision, f"{beside} {NO_PROPENSITIES * assumed}".strip()


def _decision(results: Mapping[str, Any]) -> tuple[str, str]:
    policies, behavior = results["policies"], results["behavior"]
    if not policies:
        if behavior["value"] is None:
            return "The logs cannot say what the logging policy is worth.", " ".join(behavior["reasons"])
        return (
            f"The logging policy is worth {number_text(behavior['value'])}.",
            f"95% interval: {interval_text(behavior['interval'])}.",
        )
    better = [name for name in results["ranking"] if policies[name]["verdict"] == "better"]
    unknown = sum(found["verdict"] == "cannot_tell" for found in policies.values())
    undecided = f"The logs cannot tell for {unknown} of the {len(policies)} candidate(s)." if unknown else ""
    if not better:
        if unknown:
            return "No candidate is shown to be better than the logging policy.", undecided
        return "Keep the logging policy: every candidate is worse.", ""
    best, lower = better[0], policies[better[0]]["interval"][0]
    rivals = sum(policies[name]["interval"][1] is None or policies[name]["interval"][1] >= lower for name in better[1:])
    tie = f"The logs do not separate it from {rivals} more that also beat the logging policy. " if rivals else ""
    return f"“{best}” is the top candidate that is shown to be better than the logging policy.", (
        tie + undecided
    ).strip()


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
        "backtest_error": "held-out episodes put the model's error at {:+.3g}",
        "disagreement": "simulators disagree {:.1f} times as much as on the logs",
    }
    return "; ".join(phrase.format(estimate[key]) for key, phrase in phrases.items() if estimate.get(key) is not None)
