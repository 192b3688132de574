"""The DPE paper's baselines: d3rlpy's BC, CQL, IQL and BEAR, UWAC and RvS. `dpe_table.py` calls this."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import lit_ope
from lit_ope.core.policy import History, Policy
from lit_ope.core.spaces import Spaces
from lit_ope.data.d3rlpy_training import action_scaler, fit_d3rlpy
from lit_ope.envs.rollout import run_episodes
from lit_ope.envs.tasks import normalized_score, time_limit
from lit_ope.nets.layers import ActionCoder, Standardizer, mlp


class RvS(Policy):
    """RvS-R (Emmons et al. 2022): an MLP given the mean reward that is still to come, up to the time limit."""

    def __init__(self, log: lit_ope.Episodes, spaces: Spaces, target: float, limit: int, steps: int) -> None:
        self.target_rate, self.coder = target / limit, ActionCoder(spaces)
        rates = (log.returns()[log.episode_index] - log.earned) / (limit - log.timesteps)
        inputs = np.column_stack([log.features, rates]).astype(np.float32)
        self.standardize, self.net = Standardizer(inputs.shape[1]), mlp(inputs.shape[1], spaces.action_features, 256, 2)
        self.standardize.fit(inputs)
        scaled, actions = self.standardize(torch.from_numpy(inputs)), torch.as_tensor(log.actions)
        optimizer = torch.optim.Adam(self.net.parameters(), 1e-3)
        for _ in range(steps):
            rows = torch.randint(log.steps, (256,))
            optimizer.zero_grad()
            (self.coder.decode(self.net(scaled[rows])) - actions[rows]).square().mean().backward()
            optimizer.step()

    def __call__(self, history: History) -> Tensor:
        inputs = torch.nn.functional.pad(history.observations[:, -1], (0, 1), value=self.target_rate)
        return self.coder.decode(self.net(self.standardize(inputs)))


def d3rlpy_policy(method: str, log: lit_ope.Episodes, spaces: Spaces, steps: int, seed: int) -> Policy:
    """d3rlpy's defaults, with standardised observations."""
    import d3rlpy

    from scripts.papers import uwac

    kind = getattr(d3rlpy.algos, f"{method.replace('uwac', 'bear').upper()}Config")
    options: dict[str, Any] = {"warmup_steps": min(40_000, steps // 2)} if method in ("bear", "uwac") else {}
    options |= {"critic_encoder_factory": uwac.CRITIC} if method == "uwac" else {}
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    config = kind(observation_scaler=scaler, action_scaler=action_scaler(spaces), **options)
    if method == "uwac":
        config.create = partial(uwac.UWAC, config, enable_ddp=False)
    return lit_ope.load_policy(fit_d3rlpy(config, log, steps, seed))


def score_baseline(
    method: str, source: str, config: dict[str, Any], steps: int, episodes: int, seed: int
) -> dict[str, float]:
    env_id = config["data"]["env_id"]
    data = lit_ope.TrajectoryDataModule(source, env_id=env_id)
    torch.manual_seed(seed)
    if method == "rvs":
        target = config["model"]["init_args"]["target_return"]
        policy: Policy = RvS(data.episodes, data.spaces, target, time_limit(env_id), steps)
    else:
        policy = d3rlpy_policy(method, data.episodes, data.spaces, steps, seed)
    returns = run_episodes(policy, env_id, range(episodes), 2 * seed).returns()  # the transformers' test starts
    return {"score": normalized_score(env_id, float(returns.mean()))}
