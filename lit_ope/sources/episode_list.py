"""Joining episodes that a source stores one by one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths
from lit_ope.core.errors import InputError
from lit_ope.sources.steps import as_vectors


@dataclass(frozen=True)
class Episode:
    """T steps. `observations` is [T, observation_dim], or has one more row for the final observation."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    ending: Ending
    log_probs: np.ndarray | None = None


def join_episodes(episodes: Sequence[Episode], action_count: int | None) -> Episodes:
    if not episodes:
        raise InputError("there are no episodes. Give at least one.")
    final_observations = np.full((len(episodes), episodes[0].observations.shape[1]), np.nan, np.float32)
    for index, episode in enumerate(episodes):
        _check(episode, index, episodes[0])
        if len(episode.observations) > len(episode.rewards):
            final_observations[index] = episode.observations[-1]
    log_probs = [episode.log_probs for episode in episodes if episode.log_probs is not None]
    notes = []
    if 0 < len(log_probs) < len(episodes):
        notes.append(f"Only {len(log_probs):,} of {len(episodes):,} episodes have log-probabilities, so none are used.")
    return Episodes(
        rewards=np.concatenate([episode.rewards for episode in episodes]),
        offsets=offsets_from_lengths([len(episode.rewards) for episode in episodes]),
        endings=np.array([episode.ending for episode in episodes]),
        observations=np.concatenate([episode.observations[: len(episode.rewards)] for episode in episodes]),
        actions=np.concatenate([as_vectors(episode.actions) for episode in episodes]),
        final_observations=None if np.isnan(final_observations).all() else final_observations,
        log_probs=np.concatenate(log_probs) if len(log_probs) == len(episodes) else None,
        action_count=action_count,
        notes=tuple(notes),
    )


def _check(episode: Episode, index: int, first: Episode) -> None:
    steps = len(episode.rewards)
    if steps == 0 or len(episode.actions) != steps or len(episode.observations) not in (steps, steps + 1):
        raise InputError(
            f"episode {index} has {len(episode.observations)} observations, {len(episode.actions)} actions and "
            f"{steps} rewards. Give T actions, T rewards and T or T + 1 observations, with T at least 1."
        )
    if episode.log_probs is not None and len(episode.log_probs) != steps:
        raise InputError(f"episode {index} has {len(episode.log_probs)} log-probabilities. Give one a step ({steps}).")
    if (episode.observations[0].size, episode.actions[0].size) != (first.observations[0].size, first.actions[0].size):
        raise InputError(f"episode {index} differs from episode 0 in observation or action size. Give one task's log.")
