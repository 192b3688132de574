"""The behaviour policy of the DPE paper's section 5.3: the actor that CQL trains."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lit_ope.core.errors import require
from lit_ope.data.d3rlpy_training import action_scaler, fit_d3rlpy
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.behavior import BehaviorPolicy
from lit_ope.nets.distributions import TanhNormal
from lit_ope.nets.layers import ActionCoder


class CQLBehaviorPolicy(BehaviorPolicy):
    """d3rlpy trains it, and its weights are copied here, so that a checkpoint needs no d3rlpy.

    CQL's actor aims to beat the logging policy, not to match it. It serves the training weights only: no value
    estimate rests on it.
    """

    def _outputs(self) -> int:
        require(not self.spaces.discrete, "CQL's actor is for continuous actions. Set --model.behavior likelihood.")
        return 2 * self.spaces.action_features

    def build(self, **shape: Any) -> None:
        super().build(**shape)
        self.coder = ActionCoder(self.spaces)

    def _distribution(self, outputs: Tensor) -> TanhNormal:
        mean, log_std = outputs.chunk(2, dim=-1)
        return TanhNormal(mean, log_std.clamp(-20, 2).exp(), self.coder.centre, self.coder.radius)

    def warm_up(self, data: TrajectoryDataModule, steps: int) -> Iterator[Tensor]:
        self.fit_with_d3rlpy(data, steps)
        yield from ()  # d3rlpy has its own loop, and gives no likelihood

    def fit_with_d3rlpy(self, data: TrajectoryDataModule, steps: int) -> Any:
        import d3rlpy

        encoder = d3rlpy.models.VectorEncoderFactory([self.hparams["width"]] * self.hparams["depth"])
        mean, std = self.standardize.mean.cpu().numpy(), self.standardize.std.cpu().numpy()
        config = d3rlpy.algos.CQLConfig(
            actor_encoder_factory=encoder,
            critic_encoder_factory=encoder,
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(mean, std, eps=0.0),
            action_scaler=action_scaler(self.spaces),
        )
        algorithm = fit_d3rlpy(config, data.train_episodes, steps, self.seed)
        first, *hidden, means, log_stds = _linear_layers(algorithm.impl.modules.policy)
        our_first, *our_hidden, our_last = _linear_layers(self.net)
        our_first.load_state_dict({"weight": torch.column_stack([first.weight, first.bias])})
        for ours, theirs in zip(our_hidden, hidden, strict=True):
            ours.load_state_dict(theirs.state_dict())
        our_last.load_state_dict(
            {name: torch.cat([part, log_stds.state_dict()[name]]) for name, part in means.state_dict().items()}
        )
        return algorithm


def _linear_layers(module: nn.Module) -> list[nn.Linear]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
