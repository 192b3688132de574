"""What an estimator may need of the log and of the candidate. Needs are checked before anything is trained."""

from collections.abc import Callable
from dataclasses import dataclass

from lit_ope.evaluation.study import Study

MIN_MODEL_EPISODES = 5
MAX_MODEL_HORIZON = 100_000


@dataclass(frozen=True)
class Traits:
    """What a candidate offers. The defaults are the most that any could."""

    given: bool = True  # false for the logging policy, where no candidate is given
    has_probabilities: bool = True
    exact: bool = True  # whether it names one continuous action, and so has no density
    acts: bool = True
    markov: bool = True
    logged_only: bool = False


@dataclass(frozen=True)
class Need:
    met: Callable[[Study, Traits], bool]
    wording: str  # it follows "it needs"


def _has_transitions(study: Study, _: Traits) -> bool:
    log = study.source
    has_states = log.observation_dim > 0 or log.steps == len(log)
    return log.actions is not None and len(log) >= MIN_MODEL_EPISODES and has_states


ON_POLICY = Need(
    lambda study, _: study.on_policy,
    "the logging policy's own episodes: give that policy with --on_policy, or no policy",
)
CANDIDATE = Need(lambda _, traits: traits.given, "a policy from --policy")
STARTS = Need(lambda study, _: study.starts is not None, "a pool of start states from --starts")
ACTIONS = Need(lambda study, _: study.source.actions is not None, "the logged actions")
LOGGING_POLICY = Need(
    lambda study, _: study.source.actions is not None or study.source.log_probs is not None,
    "logged actions or propensities",
)
PROBABILITIES = Need(
    lambda study, traits: traits.has_probabilities or study.on_policy,
    "a density of the logged actions: return a torch Distribution, or use `mis` or `model`",
)
EXACT_ACTIONS = Need(
    lambda study, traits: traits.exact and not study.spaces.discrete, "a deterministic policy over continuous actions"
)
MARKOV = Need(lambda study, traits: traits.markov or study.one_step, "a policy without memory: use `model` or `wdr`")
ANY_STATE = Need(
    lambda study, traits: not traits.logged_only or (study.one_step and study.starts is None),
    "a policy that can act in any state, not only a column of its actions",
)
TRANSITIONS = Need(_has_transitions, f"observations and actions from at least {MIN_MODEL_EPISODES} episodes")
# What fitting a model to the log, and trying the candidate in it, needs.
MODELLING = (
    CANDIDATE,
    TRANSITIONS,
    Need(lambda _, traits: traits.acts, "a policy that can choose actions, not only probabilities of logged ones"),
    Need(
        lambda study, _: study.model_horizon <= MAX_MODEL_HORIZON, f"a horizon of at most {MAX_MODEL_HORIZON:,} steps"
    ),
)
