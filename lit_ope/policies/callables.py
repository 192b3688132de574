"""Functions and torch modules as policies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lit_ope.core.policy import Decision, History, MarkovPolicy, Policy, PolicyWrapper


def from_callable(decide: Callable[[Tensor], Decision]) -> Policy:
    owner = getattr(decide, "__self__", decide)  # a bound method, such as `net.act`, runs its module too
    return EvalMode(MarkovPolicy(decide), owner) if isinstance(owner, nn.Module) else MarkovPolicy(decide)


class EvalMode(PolicyWrapper):
    """Runs a policy with its module's dropout off and batch statistics frozen. The caller may go on training it."""

    def __init__(self, policy: Policy, module: nn.Module) -> None:
        super().__init__(policy)
        self.module = module

    def __call__(self, history: History) -> Decision:
        with torch.no_grad(), evaluating(self.module):
            return self.policy(history)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode within the block. Each part then gets its own mode back."""
    training = [part for part in module.modules() if part.training]
    if training:
        module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True
