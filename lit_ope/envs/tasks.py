"""Making environments, and what is known about the standard ones."""

import hashlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lit_ope.core.errors import InputError
from lit_ope.core.spaces import Spaces

if TYPE_CHECKING:
    import gymnasium

# The returns that score 0 and 100. The locomotion pairs are D4RL's random and expert policies. Pendulum's are a
# uniformly random torque and our noiseless swing-up controller, over 2,000 episodes of 200 steps.
SCORE_REFERENCES = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
    "Pendulum": (-1221.0, -147.4),
}


def normalized_score(env_id: str, episode_return: float) -> float | None:
    """The return on D4RL's scale, or None for a task with no reference returns."""
    if (references := SCORE_REFERENCES.get(re.sub(r"-v\d+$", "", env_id))) is None:
        return None
    worst, best = references
    return 100 * (episode_return - worst) / (best - worst)


def is_registered(env_id: str) -> bool:
    import gymnasium

    return env_id in gymnasium.registry


def registered_with(env_id: str, options: Mapping[str, Any]) -> str:
    """The id of the environment with a dataset's stored `kwargs` and `max_episode_steps`, which are plain values."""
    import gymnasium

    spec = gymnasium.registry[env_id]
    kwargs = {**spec.kwargs, **{name: x for name, x in options.get("kwargs", {}).items() if name != "render_mode"}}
    limit = options.get("max_episode_steps") or spec.max_episode_steps
    if (kwargs, limit) == (spec.kwargs, spec.max_episode_steps):
        return env_id
    digest = hashlib.sha256(repr((env_id, kwargs, limit)).encode()).hexdigest()[:8]
    if (stored := f"{spec.name}-as-stored-{digest}") not in gymnasium.registry:
        gymnasium.register(stored, spec.entry_point, max_episode_steps=limit, kwargs=kwargs)
    return stored


def time_limit(env_id: str) -> int | None:
    import gymnasium

    return gymnasium.registry[env_id].max_episode_steps


def is_mujoco(env_id: str) -> bool:
    """Whether it is one of Gymnasium's MuJoCo tasks, whose copies share no state and step without Python's lock."""
    import gymnasium

    return str(gymnasium.registry[env_id].entry_point).startswith("gymnasium.envs.mujoco.")


def make_env(env_id: str) -> "gymnasium.Env":
    import gymnasium

    # Ids also come from data files and checkpoints, and Gymnasium would import the module in "module:Name-v0".
    if not is_registered(env_id):
        raise InputError(
            f"{env_id!r} is not a registered Gymnasium environment. Give a full id such as Hopper-v5, "
            "or register yours and call lit_ope from Python."
        )
    try:
        return gymnasium.make(env_id, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"the environment {env_id} cannot be made: {error}") from error


def env_spaces(env_id: str) -> Spaces:
    from gymnasium.spaces import Box, Discrete, flatdim

    with make_env(env_id) as env:
        observation_dim, actions = flatdim(env.observation_space), env.action_space
    if isinstance(actions, Discrete) and actions.start == 0:
        return Spaces(observation_dim, int(actions.n))
    if isinstance(actions, Box) and actions.low.ndim == 1 and np.isfinite([actions.low, actions.high]).all():
        return Spaces(observation_dim, None, tuple(actions.low.tolist()), tuple(actions.high.tolist()))
    raise InputError(f"{env_id} has the action space {actions}. Use Discrete from 0, or a flat Box with finite bounds.")
