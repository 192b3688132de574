"""A simulator as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from lit_ope.core.errors import require
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import Spaces


class SimulatorEnv(gymnasium.Env):
    """A discrete action is an index into `action_names`, where the log names its actions."""

    def __init__(self, simulator: Any, spaces: Spaces, starts: Tensor, horizon: int) -> None:
        self.simulator, self.spaces, self.starts, self.horizon = simulator, spaces, starts, horizon
        self.action_names = spaces.action_names
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (spaces.observation_dim,), np.float32)
        if spaces.discrete:
            self.action_space = gymnasium.spaces.Discrete(spaces.action_features)
        else:
            self.action_space = gymnasium.spaces.Box(*np.array([spaces.low, spaces.high], np.float32))
        self._state: Tensor | None = None
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        with seeded(int(self.np_random.integers(2**62))):
            self._state = self.simulator.start(self.starts[torch.randint(len(self.starts), (1,))])
        self._steps = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        require(self._state is not None, "call the environment's `reset` before its `step`.")
        if self.spaces.discrete:
            require(self.action_space.contains(int(action)), f"the action {action} is not in {self.action_space}.")
            actions = torch.tensor([int(self.action_names[action] if self.spaces.action_ids else action)])
        else:
            actions = torch.tensor(np.asarray(action, np.float32)).reshape(1, -1)
        with seeded(int(self.np_random.integers(2**62))):
            self._state, rewards, ending = self.simulator.step(self._state, actions)
        self._steps += 1
        terminated = bool(self.np_random.random() < float(ending))
        return self._observation(), float(rewards), terminated, not terminated and self._steps >= self.horizon, {}

    def _observation(self) -> np.ndarray:
        return self.simulator.observe(self._state)[0].numpy().copy()
