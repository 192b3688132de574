"""Which policy a run kept, and a tree's rules, in plain words."""

from collections.abc import Mapping
from typing import Any

from lit_ope.report.words import counted, episode_noun, interval_text, number_text

KINDS = {"network": "a small network", "tree": "a tree", "transformer": "a transformer", "module": "your module"}


def improvement_text(run: Mapping[str, Any], folder: object) -> list[str]:
    """From the run.json in `folder`."""
    if (outcome := run.get("improvement")) is None:
        return []
    if outcome["improved"]:
        lines = [f"The run kept the improved policy, {KINDS[outcome.get('policy', 'transformer')]}."]
    else:
        lines = [f"The run kept the imitating policy. {outcome['reason']}"]
    if candidate := outcome.get("candidate"):
        which = "A bolder policy" if outcome["improved"] else "The optimised policy"
        lines.append(f"{which} is unproven, and is kept as {folder}@candidate.")
        if (gain := candidate["gain"])["value"] is not None:
            lines[-1] += f" Its estimated gain is {number_text(gain['value'])} ({interval_text(gain['interval'])})."
        lines[-1] += f" {trial_text(candidate['trial_episodes'], 'episode')}"
    return [line.strip() for line in lines]


def best_text(run: Mapping[str, Any], folder: object) -> list[str]:
    if (best := run.get("best")) is None:
        return []
    if "reason" in best:
        return [f"The run chose no best checkpoint. {best['reason']}"]
    target = number_text(best["target_return"])
    return [f"{folder}@best is the checkpoint after {best['updates']:,} updates, asked for a return of {target}."]


def trial_text(size: int | None, noun: str) -> str:
    if size is None:
        return ""
    return (
        f"If its gain is as estimated, a trial of about {counted(size, noun)}, half under each policy, would show it."
    )


def condition_text(rule: Mapping[str, Any]) -> str:
    return " and ".join(rule["where"]) or "always"


def action_text(rule: Mapping[str, Any]) -> str:
    others = ", then ".join(map(str, rule["otherwise"]))
    return f"{rule['action']}" + f" (if not eligible: {others})" * bool(others)


def tree_notes(results: Mapping[str, Any]) -> list[str]:
    """What a blank counts as, and what the tree gives up against the best policy."""
    stage = results["improvement"]
    lines = [f"A blank {name} counts as {number_text(value)}." for name, value in stage["blanks"].items()]
    if stage["gives_up"] and (gap := stage["gives_up"]["gain"])["value"] is not None:
        lines.append(
            f"A network in place of these rules would change {next(iter(results['outcomes']))} by "
            f"{number_text(gap['value'], signed=True)} per {episode_noun(results)} ({interval_text(gap['interval'])})."
        )
    return lines
