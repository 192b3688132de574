"""Small logs and short calls for the tests of `evaluate`."""

import numpy as np
import pandas as pd

import lit_ope


def evaluate(log, policy, **options):
    return lit_ope.evaluate(
        log, {"p": policy}, **{"gamma": 1, "progress": False, "model_steps": 300, "fqe_steps": 300} | options
    ).results


def result(log, policy, **options):
    return evaluate(log, policy, **options)["policies"]["p"]


def holds(found, truth):
    lower, upper = found["interval"]
    return found["value"] is not None and (lower is None or lower <= truth) and (upper is None or truth <= upper)


def always(action):
    return lambda observations: np.full(len(observations), action)


def table(rewards, actions, observations=None, **columns):
    """From arrays [episodes, steps]."""
    episode, step = np.indices(rewards.shape).reshape(2, -1)
    observations = np.random.default_rng(9).random(rewards.shape) if observations is None else observations
    own = {"obs": observations.ravel(), "action": actions.ravel(), "reward": rewards.ravel()}
    return pd.DataFrame({"episode": episode, "step": step, **own, "truncated": step == step.max(), **columns})
