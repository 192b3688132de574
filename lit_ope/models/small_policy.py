"""A policy without memory, as the improvement stage ends with one: a small network, or a tree."""

from typing import Any, Literal

import numpy as np
from torch import Tensor, nn
from torch.distributions import Categorical

from lit_ope.core.episodes import Episodes
from lit_ope.core.in_graph import filled, masked
from lit_ope.core.policy import Decision, MarkovPolicy, Policy, chosen_actions
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model, ModelPolicy
from lit_ope.nets.actor import ActorNet
from lit_ope.nets.choice_tree import ChoiceTree


class SmallPolicy(Model):
    """The improvement stage fits its `nets`. The first is the policy, and the others are its `Policy.members`.

    Args:
        kind: of the nets.
        samples: whether it draws discrete actions with the probabilities that it has learned, as a clone does.
        gamma: the discount of the value estimates.
    """

    held_out_metric = "action_mse"
    test_settings = ("gamma", "target_return")

    def __init__(
        self, kind: Literal["network", "tree"] = "network", samples: bool = False, gamma: float = 1.0, **_: Any
    ) -> None:
        super().__init__()
        self.save_hyperparameters("kind", "samples", "gamma", logger=False)

    @classmethod
    def of(cls, nets: list[nn.Module], spaces: Spaces, gamma: float, samples: bool = False) -> "SmallPolicy":
        model = cls("tree" if isinstance(nets[0], ChoiceTree) else "network", samples, gamma)
        model.shape, model.spaces = {"spaces": spaces.stored(), "nets": len(nets)}, spaces
        model.nets = nn.ModuleList(nets)
        model.updates.fill_(1)
        return model.eval().requires_grad_(False)

    def build(self, **shape: Any) -> None:
        self.spaces = Spaces.from_stored(shape["spaces"])
        kind = ChoiceTree if self.hparams["kind"] == "tree" else ActorNet
        self.nets = nn.ModuleList(kind(self.spaces) for _ in range(shape["nets"])).requires_grad_(False)

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        data.conform(self.spaces)
        self.spaces.require_fit(data.spaces, "the model")

    def forward(self, observations: Tensor, member: int = 0) -> Decision:
        given = filled(observations.to(self.device), self.spaces)
        outputs = self.nets[member](given).to(observations.device)
        if not self.spaces.discrete:
            return outputs
        scores = masked(outputs, observations, self.spaces)
        return Categorical(logits=scores, validate_args=False) if self.hparams["samples"] else scores.argmax(dim=-1)

    def policy(self) -> Policy:
        policy = ModelPolicy(self, self.spaces)
        policy.members = [self._member(index) for index in range(1, len(self.nets))]
        return policy

    def _member(self, index: int) -> Policy:
        return MarkovPolicy(lambda observations: self(observations, index), self.spaces)

    def held_out_loss(self, episodes: Episodes) -> float:
        return action_error(chosen_actions(self.policy(), episodes), episodes)


def action_error(chosen: np.ndarray, episodes: Episodes) -> float:
    """The squared distance from the logged actions, or the share of discrete ones that differ."""
    gaps = chosen - episodes.action_rows
    errors = np.square(gaps).mean(axis=1) if episodes.action_count is None else gaps != 0
    return float(np.average(errors, weights=episodes.step_weights))
