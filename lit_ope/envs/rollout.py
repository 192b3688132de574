"""Running a policy in many copies of an environment, with one batched call a step."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch.distributions import Distribution

from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths
from lit_ope.core.errors import InputError
from lit_ope.core.policy import History, Policy, action_log_prob, draw
from lit_ope.core.seeding import derive_seed, seeded
from lit_ope.envs.tasks import make_env, time_limit


@torch.no_grad()
def run_episodes(
    policy: Policy, env_id: str, indices: Sequence[int], seed: int, horizon: int | None = None
) -> Episodes:
    """Run one episode for each index, side by side. The start state depends on (seed, index) alone."""
    from gymnasium.spaces import Discrete, flatten

    log: dict[str, list[np.ndarray]] = defaultdict(list)
    with ExitStack() as stack, seeded(seed, indices[0]):
        envs = [stack.enter_context(make_env(env_id)) for _ in indices]
        space, action_space = envs[0].observation_space, envs[0].action_space
        if horizon is None and time_limit(env_id) is None:
            raise InputError(f"{env_id} has no time limit, so an episode may never end. Give it one, or a horizon.")
        starts = [env.reset(seed=derive_seed(seed, index))[0] for env, index in zip(envs, indices, strict=True)]
        latest = np.array([flatten(space, start) for start in starts], np.float32)
        endings = np.full(len(envs), Ending.TRUNCATED)
        running, history = np.arange(len(envs)), History.start(torch.tensor(latest))

        while len(running) and len(log["rewards"]) != horizon:
            decision = policy(history)
            actions = draw(decision)
            if isinstance(decision, Distribution):
                log["log_probs"].append(action_log_prob(decision, actions).numpy())
            outcomes = [envs[i].step(action)[:4] for i, action in zip(running, actions.numpy(), strict=True)]
            observations, *signals = zip(*outcomes, strict=True)
            rewards, terminated, truncated = map(np.array, signals)
            log["episode"].append(running)
            log["observations"].append(latest[running])
            log["actions"].append(actions.numpy())
            log["rewards"].append(rewards)

            latest[running] = np.array([flatten(space, observation) for observation in observations])
            endings[running[terminated]] = Ending.TERMINATED
            history = history.advance(
                actions, torch.tensor(rewards).float(), torch.tensor(latest[running]), policy.context
            )
            if not (alive := ~(terminated | truncated)).all():
                running, history = running[alive], history[torch.tensor(alive)]

    flat = {name: np.concatenate(parts) for name, parts in log.items()}
    order = np.argsort(flat["episode"], kind="stable")
    return Episodes(
        rewards=flat["rewards"][order],
        offsets=offsets_from_lengths(np.bincount(flat["episode"])),
        endings=endings,
        observations=flat["observations"][order],
        actions=flat["actions"][order],
        final_observations=latest,
        log_probs=flat["log_probs"][order] if "log_probs" in flat else None,
        action_count=int(action_space.n) if isinstance(action_space, Discrete) else None,
        env_id=env_id,
    )
