"""What each estimator needs of the log and of the candidate. It is checked before anything is trained."""

from dataclasses import dataclass

from lit_ope.core.episodes import Episodes

MIN_MODEL_EPISODES = 5
MAX_MODEL_HORIZON = 100_000


@dataclass(frozen=True)
class Traits:
    """What a candidate and the options offer. The defaults are the most that any could."""

    on_policy: bool = True
    has_starts: bool = True
    has_probabilities: bool = True
    acts: bool = True
    markov: bool = True


# In the order in which the headline is picked: the fewer assumptions and the less variance, the earlier.
NEEDS: dict[str, tuple[str, ...]] = {
    "assisted": ("on_policy", "starts", "transitions", "acts"),
    "mc": ("on_policy",),
    "ddpm": ("on_policy", "halves"),
    "wdr": ("transitions", "acts", "markov", "probabilities"),
    "pdwis": ("logging_policy", "probabilities"),
    "dr": ("transitions", "acts", "markov", "probabilities"),
    "wis": ("logging_policy", "probabilities"),
    "pdis": ("logging_policy", "probabilities"),
    "is": ("logging_policy", "probabilities"),
    "dpe": ("actions",),
    "model": ("transitions", "acts"),
    "fqe": ("transitions", "acts", "markov"),
}


def unmet_need(estimator: str, log: Episodes, traits: Traits) -> str | None:
    """What the estimator lacks, to follow "it needs"; None if it can run."""
    has_actions = log.actions is not None
    checks = {
        "on_policy": (
            traits.on_policy,
            "the logging policy's own episodes: give that policy with --on_policy, or no policy",
        ),
        "starts": (traits.has_starts, "a pool of start states from --starts"),
        "halves": (len(log) >= 4, "at least 4 episodes"),
        "actions": (has_actions, "the logged actions"),
        "logging_policy": (has_actions or log.log_probs is not None, "logged actions or propensities"),
        "transitions": (
            has_actions and len(log) >= MIN_MODEL_EPISODES and (log.observation_dim > 0 or log.steps == len(log)),
            f"observations and actions from at least {MIN_MODEL_EPISODES} episodes",
        ),
        "probabilities": (
            traits.has_probabilities or traits.on_policy,
            "a density of the logged actions: return a torch Distribution, or use `model` or `fqe`",
        ),
        "acts": (traits.acts, "a policy that can choose actions, not only probabilities of logged ones"),
        "markov": (traits.markov, "a policy without memory: use `model` or `pdwis`"),
    }
    return next((checks[need][1] for need in NEEDS[estimator] if not checks[need][0]), None)
