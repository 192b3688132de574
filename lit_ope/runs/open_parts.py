"""The parts of an evaluation that a user may bring, and `fit_simulator`, which hands ours out."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require, require_positive
from lit_ope.core.names import listed
from lit_ope.core.spaces import Spaces
from lit_ope.evaluation.needs import TRANSITIONS, Traits
from lit_ope.evaluation.study import Study
from lit_ope.nuisance.cache import ModelCache
from lit_ope.policies.checked import reporting
from lit_ope.policies.user_code import import_object
from lit_ope.simulation.simulator import Ensemble, OwnSimulator
from lit_ope.simulation.user_parts import KnownReward
from lit_ope.sources.loading import Source, load_episodes


def fit_simulator(
    data: Source,
    columns: Mapping[str, str] | str | None = None,
    *,
    horizon: int | None = None,
    reward_function: Callable[..., Any] | str | None = None,
    seed: int = 0,
    model_steps: int | None = None,
    progress: bool = True,
    cache: bool = True,
    trainer: Mapping[str, Any] | None = None,
) -> Ensemble:
    """The learned simulators that `evaluate` would fit to this log, as one `Simulator`. The arguments are as there."""
    from lit_ope.simulation.learned import LearnedSimulator

    require_positive(horizon=horizon, model_steps=model_steps)
    require(seed >= 0, f"the seed is {seed}. Give a whole number from 0.")
    study = Study.of(load_episodes(data, columns, horizon), 1.0, horizon, seed=seed)
    log = study.source
    require(TRANSITIONS.met(study, Traits()), f"a learned simulator needs {TRANSITIONS.wording}.")
    require(study.question is None, str(study.question))
    reward = known_reward(reward_function, log)
    models = ModelCache({"enable_progress_bar": progress, **(trainer or {})}, seed, cache)
    return LearnedSimulator.fit(study.episodes.open_ended(study.horizon), models, model_steps).knowing(reward)


def known_reward(given: Any, log: Episodes) -> KnownReward | None:
    if given is None:
        return None
    function = imported(given, "reward_function")
    require(callable(function), "reward_function is not a function. Give f(observations, actions, next_observations).")
    return KnownReward(function, log)


def own_simulator(given: Any, log: Episodes, reward: KnownReward | None) -> Ensemble | None:
    if given is None:
        return None
    simulator = imported(given, "simulator")
    if isinstance(simulator, type):
        with reporting(f"making a {simulator.__name__}", "Give an instance of it."):
            simulator = simulator()
    if isinstance(simulator, Ensemble):
        own, logged = simulator.spaces, Spaces.of(log)
        own.require_fit(logged, "the simulator")
        same_names = (own.observation_names, own.action_names) == (logged.observation_names, logged.action_names)
        require(same_names, "the simulator was fitted to a log with other columns or actions. Fit it to one like this.")
        return simulator.knowing(reward)
    missing = [name for name in ("start", "step", "observe") if not callable(getattr(simulator, name, None))]
    require(not missing, f"the simulator has no method {listed(missing)}. Subclass lit_ope.Simulator.")
    require(log.observation_dim > 0, "a simulator needs a log with observations.")
    return OwnSimulator(simulator, log).knowing(reward)


def checked_learners(learners: Mapping[str, Any] | None, log: Episodes) -> dict[str, Any]:
    methods = {"propensity": "predict" if log.action_count is None else "predict_proba", "outcome": "predict"}
    require(isinstance(learners or {}, Mapping), 'give the learners by role: {"propensity": ..., "outcome": ...}.')
    for role, learner in (learners or {}).items():
        require(role in methods, f"learners has no role {role!r}. It takes {listed(list(methods))}.")
        require(
            all(hasattr(learner, name) for name in ("fit", "get_params", methods[role])),
            f"the {role} learner, a {type(learner).__name__}, is not a scikit-learn model with `{methods[role]}`.",
        )
    return dict(learners or {})


def imported(given: Any, option: str) -> Any:
    if not isinstance(given, str | Path):
        return given
    parts = re.fullmatch(r"(.+\.py|\w[\w.]*):(\w[\w.]*)", str(given))
    require(parts is not None, f"--{option} {given}: give file.py:name or module:name.")
    assert parts is not None
    return import_object(*parts.groups())
