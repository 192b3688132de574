"""Fitting a policy to a log's encoding: its columns by name, and its actions by their labels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.in_graph import filled, rearranged
from lit_ope.core.names import listed
from lit_ope.core.policy import Decision, History, Policy, PolicyWrapper
from lit_ope.core.spaces import Spaces
from lit_ope.core.split import TrainingRecord
from lit_ope.data.conforming import is_its_log, with_columns_of
from lit_ope.policies.frames import FrameRule
from lit_ope.policies.labels import Translation, numbers_are_labels
from lit_ope.policies.on_tables import TablePolicy
from lit_ope.policies.stable_baselines import SavedModel


class Matched(PolicyWrapper):
    """`read` turns the log's observations into the policy's, and `translation` its decisions into the log's."""

    def __init__(
        self, policy: Policy, read: Callable[[Tensor], Tensor] | None, translation: Translation | None
    ) -> None:
        super().__init__(policy)
        self.read, self.translation = read, translation

    def __call__(self, history: History) -> Decision:
        if self.read is not None:
            history = replace(history, observations=self.read(history.observations))
        if self.translation is None:
            decision = self.policy(history)
            return torch.tensor(decision.to_numpy(np.float32)) if hasattr(decision, "to_numpy") else decision
        if (back := self.translation.back) is not None and history.actions.shape[1]:
            history = replace(history, actions=back[history.actions.clamp(max=len(back) - 1)])
        return self.translation(self.policy(history))

    def on(self, device: torch.device) -> Policy:
        if self.translation is None:
            return super().on(device)
        moved = Matched(self.policy.on(device), self.read, None)
        moved.device = moved.policy.device
        # A translation works on the CPU, so the policy moves only if it needs none.
        return moved if moved.device.type != "cpu" and self.translation.changes_nothing else self


class WithIds(Matched):
    """A policy of ours that numbers its actions from 0, for users who know them by their ids."""

    def __init__(self, policy: Policy) -> None:
        assert policy.spaces is not None
        public = policy.spaces.with_plain_ids()
        super().__init__(policy, None, Translation(public, policy.spaces.action_names, False))
        self.spaces = public


def with_ids(policy: Policy) -> Policy:
    return WithIds(policy) if policy.spaces is not None and policy.spaces.action_ids else policy


def own_spaces(policy: Policy) -> Spaces | None:
    """Those of the log that it was trained on."""
    return policy.policy.spaces if isinstance(policy, WithIds) else policy.spaces


def matched_to_log(name: str, policy: Policy, log: Episodes, actions_as: str | None = None) -> Policy:
    try:
        return matched(policy, Spaces.of(log), log, actions_as)
    except InputError as error:
        raise InputError(f"the policy {name!r} does not fit the log: {error}") from error


def unseen_episodes(policy: Policy, log: Episodes) -> np.ndarray:
    """[E]: the episodes of `log` that a policy of ours did not learn from. For any other policy, all."""
    own, unseen = own_spaces(policy), np.ones(len(log), bool)
    if own is None or not policy.trained_on:
        return unseen
    same_log = is_its_log(log, own, policy.trained_on)
    if same_log and policy.unseen:  # stretches of rows mean the same however a continuing log is cut into windows
        firsts, ends = np.array(policy.unseen).T
        stretch = np.searchsorted(firsts, log.offsets[:-1], "right") - 1
        return (stretch >= 0) & (log.offsets[1:] <= ends[stretch])
    if policy.training_record is not None:
        unseen = TrainingRecord(**policy.training_record).unseen(with_columns_of(log, own))
    return ~unseen if same_log and unseen.all() else unseen


def matched(policy: Policy, log: Spaces, steps: Episodes | None = None, actions_as: str | None = None) -> Policy:
    """`steps` are those of the log, on which to see what the policy returns."""
    if isinstance(policy, TablePolicy):
        actions_as = actions_as or policy.actions_as(log)
        policy = policy.for_log(log, steps)
    if isinstance(policy, SavedModel) and steps is not None:
        policy.require_raw_observations(steps)
    policy = policy.policy if isinstance(policy, WithIds) else policy
    own = policy.spaces
    read = None if isinstance(policy, FrameRule) else _reader(own, log)
    found, labels = Matched(policy, read, None), None if own is None else _labels(own, log)
    if log.discrete and own is not None and own.discrete:
        found.translation = Translation(log, labels, numbers_are_labels=False)
    elif log.discrete:
        found.translation = Translation(log, None, numbers_are_labels(_outputs(found, log, steps), log, actions_as))
    if own is not None:  # what has been matched fits by now, and the rest is still to be checked
        size = log.observation_dim if read else own.observation_dim
        found.spaces = replace(own, observation_dim=size, action_count=log.action_count if labels else own.action_count)
    return found


def _labels(own: Spaces, log: Spaces) -> tuple[str, ...] | None:
    """The log's label for each of a policy's discrete actions, unless its indices are simply the log's."""
    if own.shares_labels(log):
        return own.action_labels
    if not (own.discrete and log.action_ids) or own.action_count == log.action_count:
        return None
    require(
        own.action_features > log.action_ids[-1],
        f"it has {own.action_count} actions, and the log's are {listed(log.action_names)}.",
    )
    return own.action_labels


def _reader(own: Spaces | None, log: Spaces) -> Callable[[Tensor], Tensor] | None:
    if log.schema.eligible and not (own and own.schema.features):  # it takes the observations proper
        schema = log.schema.without_eligible()
        proper = replace(log, observation_dim=len(schema.names), schema=schema)
        read = _reader(own, proper) or (lambda observations: observations)
        return lambda observations: read(rearranged(observations, list(range(len(schema.raw_names))), log, proper))
    if own is None:
        return None
    if own.observation_names and (own.observation_names, own.schema.fills) == (log.observation_names, log.schema.fills):
        return None
    if (found := own.schema.places_in(log.schema)) is not None:
        return partial(rearranged, found=found, source=log, target=own)
    if own.raw_dim != log.raw_dim or own.raw_dim == own.observation_dim == log.observation_dim:
        return None
    return lambda observations: filled(observations[..., : log.raw_dim], own)  # by position, without the log's flags


def _outputs(policy: Policy, log: Spaces, steps: Episodes | None) -> np.ndarray:
    """What it returns, where the log's actions have names. A policy that fails is reported when it is checked."""
    if log.action_names and steps is not None:
        sample = History.at(steps, some_rows(steps.steps, BUDGET.batch))
        with suppress(Exception), torch.no_grad(), torch.random.fork_rng([]):
            decision = policy(sample)
            if not isinstance(decision, Distribution) and np.asarray(decision).size == len(sample):
                return np.asarray(decision, float)
    return np.empty(0)
