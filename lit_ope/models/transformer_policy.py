"""A trained Decision Transformer as a `Policy`."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.distributions import Categorical

from lit_ope.core.errors import require
from lit_ope.core.policy import Decision, History, Policy
from lit_ope.nets.hardware import has_fast_bf16

if TYPE_CHECKING:
    from lit_ope.models.decision_transformer import DPEDecisionTransformer


class TransformerPolicy(Policy):
    """A trained transformer, asked for its target return less what the episode has earned so far."""

    def __init__(self, model: "DPEDecisionTransformer", fast: bool) -> None:
        self.fast, self.bf16 = fast, fast and has_fast_bf16(model.device.type)
        self.model, self.context, self.spaces = model, model.hparams["context"], model.spaces
        if model.timesteps == 1:
            self.context, self.markov = 1, True
        self.device = model.device
        model.declaring(self)

    def on(self, device: torch.device) -> Policy:
        return self if device == self.device else TransformerPolicy(self.model.copy_on(device), self.fast)

    @torch.no_grad()
    def __call__(self, history: History) -> Decision:
        model = self.model
        require(not model.net.training, "the model is in training mode, with dropout on. Call its eval() first.")
        with torch.autocast(model.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.outputs(history.to(model.device))
        if model.samples:
            return Categorical(logits=outputs.to(history.earned.device), validate_args=False)
        return model.coder.decode(outputs).to(history.earned.device)

    def outputs(self, history: History) -> Tensor:
        model = self.model
        # The last step has no action yet, and the network never reads that token.
        if model.spaces.discrete:
            unread = torch.zeros_like(history.timesteps[:, :1])
        else:
            unread = history.earned.new_zeros(history.earned.shape[0], 1, model.spaces.action_features)
        actions = torch.cat([history.actions, unread], dim=1) if history.actions.shape[1] else unread
        outputs = model(model.target_return - history.earned, history.observations, actions, history.timesteps, True)
        return outputs[:, 0]
