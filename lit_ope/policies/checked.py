"""A user's policy, held to the shapes of a task. Whatever goes wrong inside it becomes one message."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution

from lit_ope.core.errors import InputError, require
from lit_ope.core.policy import Decision, History, Policy, PolicyWrapper
from lit_ope.core.spaces import Spaces
from lit_ope.nets.distributions import draw_index


@contextmanager
def reporting(subject: str, advice: str = "") -> Iterator[None]:
    """Run a user's code without gradients, and turn whatever goes wrong in it into one message."""
    try:
        with torch.no_grad():
            yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"it raised {type(error).__name__}: {error}."
        raise InputError(f"{subject} failed: {cause[:400]} {advice}".strip()) from error


class CheckedPolicy(PolicyWrapper):
    """Gives actions as int64 [B] or float32 [B, action_dim], and log-probabilities as [B].

    A discrete action past those of `spaces` is let through: a log cannot show an action that was never taken.
    """

    def __init__(self, name: str, policy: Policy, spaces: Spaces) -> None:
        super().__init__(policy)
        self.name = name
        self.spaces: Spaces = spaces
        if policy.spaces is not None:
            policy.spaces.require_fit(spaces, f"the policy {name!r}")

    def __call__(self, history: History) -> Decision:
        device = history.earned.device
        with self.reporting():
            # A copy, or a policy that edits its input in place would edit the log.
            decision = self.policy(history[torch.arange(len(history), device=device)])
            if isinstance(decision, Distribution):
                return CheckedDistribution(self, decision, len(history), device)
            return self.as_actions(torch.as_tensor(decision), len(history), device)

    def action_shape(self, count: int) -> tuple[int, ...]:
        return (count,) if self.spaces.discrete else (count, self.spaces.action_features)

    def as_actions(self, actions: Tensor, count: int, device: torch.device) -> Tensor:
        shape = self.action_shape(count)
        if actions.shape[:1] != (count,) or actions.numel() != math.prod(shape):
            raise InputError(f"it returned the shape {list(actions.shape)} where {list(shape)} was needed.")
        actions = actions.detach().to(device).reshape(shape)
        if actions.is_cpu:  # a GPU would make the host wait, so rollouts there check their actions at the end
            require(bool(actions.isfinite().all()), "it returned NaN or infinity.")
            is_whole = not self.spaces.discrete or ((actions.long() == actions) & (actions.long() >= 0)).all()
            require(bool(is_whole), "it returned actions that are not whole numbers from 0.")
        return actions.long() if self.spaces.discrete else actions.float()

    def reporting(self) -> AbstractContextManager[None]:
        return reporting(
            f"the policy {self.name!r}",
            f"The task has {self.spaces.describe()}. A policy takes float32 observations [B, size] and returns actions "
            "or a torch Distribution over them.",
        )


class CheckedDistribution(Distribution):
    arg_constraints: ClassVar[dict] = {}

    def __init__(self, owner: CheckedPolicy, inner: Distribution, count: int, device: torch.device) -> None:
        shape = owner.action_shape(count)
        drawn = inner.batch_shape + inner.event_shape
        if math.prod(drawn) == math.prod(shape[1:]) and (count > 1 or drawn[:1] != (1,)):
            batch = inner.batch_shape
            inner = inner.expand((count, *(batch[1:] if batch[:1] == (1,) else batch)))  # one for all rows
        self.owner, self.inner, self.count, self.device = owner, inner, count, device
        # torch draws from a Categorical with a random number for every action, and one for every row is enough.
        self.categorical = type(inner) is Categorical
        self.example = (
            torch.zeros(inner.batch_shape, dtype=torch.long, device=device) if self.categorical else inner.sample()
        )
        owner.as_actions(self.example, count, device)
        counted = isinstance(inner, Bernoulli) or not self.example.is_floating_point()
        if counted and not owner.spaces.discrete:
            raise InputError("it returned a distribution over discrete actions.")
        if isinstance(inner, Categorical) and inner.param_shape[-1] < owner.spaces.action_features:
            raise InputError(f"it returned a distribution over {inner.param_shape[-1]} actions.")
        super().__init__(torch.Size(shape[:1]), torch.Size(shape[1:]), validate_args=False)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        assert not sample_shape
        with self.owner.reporting():
            drawn = draw_index(self._below) if self.categorical else self.inner.sample()
            return self.owner.as_actions(drawn, self.count, self.device)

    @cached_property
    def _below(self) -> Tensor:
        below = self.inner.probs.detach().to(self.device).cumsum(dim=-1)  # type: ignore[attr-defined]
        require(not below.is_cpu or bool(below[..., -1].isfinite().all()), "its probabilities are NaN.")
        return below

    def log_prob(self, value: Tensor) -> Tensor:
        with self.owner.reporting():
            # In the distribution's own shape: [B, 1] against [B] would broadcast to [B, B] without a word.
            value = value.reshape(self.example.shape).to(self.example)
            possible = self._in_support(value)
            safe = torch.where(possible.view(-1, *[1] * (value.ndim - 1)), value, self.example)
            logs = self.inner.log_prob(safe).reshape(self.count, -1).sum(dim=1)
            if logs.isnan().any() and not self.owner.spaces.discrete:
                # A squashing tanh has no inverse on its bound, which float32 rounds actions to. Look just inside it.
                middle = (safe.new_tensor(self.owner.spaces.low) + safe.new_tensor(self.owner.spaces.high)) / 2
                inside = safe.reshape(self.count, -1).lerp(middle, 1e-6).view_as(safe)
                logs = torch.where(logs.isnan(), self.inner.log_prob(inside).reshape(self.count, -1).sum(dim=1), logs)
            if isinstance(self.inner, Categorical):  # torch lifts a probability of 0 to its epsilon
                possible &= self.inner.probs.gather(-1, safe[..., None]).reshape(self.count) > 0
            if logs.isnan().any():
                raise InputError("its log-probability is NaN.")
            return logs.masked_fill(~possible, -math.inf).detach().cpu()

    def _in_support(self, value: Tensor) -> Tensor:
        try:
            support = self.inner.support
        except NotImplementedError:
            support = None
        inside = torch.ones_like(value, dtype=torch.bool) if support is None else support.check(value)
        return inside.reshape(self.count, -1).all(dim=1)
