"""Small logs on which a policy can be improved, and the options that do it quickly."""

import numpy as np
import pandas as pd

from tests.support import TINY_MODEL

STEPS = 8
SMALL = ["--config=from_log", "--improve.steps=80", "--improve.model_steps=200", "--trainer.max_steps=100"]
SMALL += [*(f"--model.{name}={value}" for name, value in TINY_MODEL.items()), "--wandb.mode=disabled"]


def write_log(path, episodes=300, payback=3, chance=0.5):
    """Spending 1 now pays 3 at the next step."""
    rng = np.random.default_rng(0)
    actions = (rng.random((episodes, STEPS)) < chance) * 1
    rewards = (
        payback * np.pad(actions, ((0, 0), (1, 0)))[:, :-1] - actions * bool(payback) + rng.normal(size=actions.shape)
    )
    episode = np.repeat(np.arange(episodes), STEPS)
    columns = {"obs": rng.random(len(episode)), "action": actions.ravel(), "reward": rewards.ravel()}
    pd.DataFrame({"episode": episode, **columns}).to_csv(path, index=False)
    return f"--data.source={path}"


def write_steering(path, episodes=200):
    """A position that is to be 0, with dynamics plain enough to be worth a simulator."""
    rng, steps = np.random.default_rng(0), []
    position = rng.normal(size=episodes)
    for step in range(STEPS):
        push = rng.uniform(-1, 1, episodes)
        steps.append(pd.DataFrame({"obs": position, "action": push, "reward": -(position**2), "step": step}))
        position = 0.9 * position + 0.5 * push + rng.normal(0, 0.02, episodes)
    pd.concat(steps).rename_axis("episode").to_csv(path)
    return f"--data.source={path}"
