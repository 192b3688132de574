"""A user's LightningModule with a `policy()`, as a run sees it."""

from typing import Any, Self

import torch
from lightning import Callback, LightningModule, Trainer
from torch.distributions import Categorical

from lit_ope.core.checkpoints import construct, plain_values, subclass_named
from lit_ope.core.errors import InputError, require
from lit_ope.core.in_graph import filled, masked, open_actions
from lit_ope.core.policy import Decision, History, MarkovPolicy, Policy, PolicyWrapper, draw
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import EpisodeBatch
from lit_ope.models.base import Model


class OwnModule(Model):
    """The module trains by itself. This adds what a checkpoint needs to stand alone, and rebuilds it from one.

    Args:
        name, home: of the module's class, and of the Python module that defines it.
        settings: its saved hyperparameters.
    """

    default_steps = 5000
    module: Any

    def __init__(self, name: str, home: str, settings: dict[str, Any]) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)

    @classmethod
    def around(cls, module: LightningModule) -> Self:
        kind = type(module)
        require(
            isinstance(module, LightningModule) and callable(getattr(module, "policy", None)),
            f"a {kind.__name__} cannot be fitted. Give a LightningModule that has a `policy()` method.",
        )
        own = cls(kind.__qualname__, kind.__module__, plain_values(module.hparams))
        try:
            with torch.random.fork_rng([]):
                construct(kind, own.hparams["settings"]).load_state_dict(module.state_dict())
        except Exception as error:
            raise InputError(
                f"a checkpoint could not rebuild this {kind.__name__} ({error!r:.200}). Give its constructor plain "
                "values, and call save_hyperparameters() there."
            ) from error
        own.module = module
        return own

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        return data.spaces.stored()

    def build(self, **shape: Any) -> None:
        self.spaces, described = Spaces.from_stored(shape), self.hparams
        if not hasattr(self, "module"):
            kind = subclass_named(LightningModule, described["name"], described["home"])
            self.module = construct(kind, described["settings"])

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        self.trained_on, self.training_record = data.log.source_fingerprint, data.training_record

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        data.conform(self.spaces)
        self.spaces.require_fit(data.spaces, "the model")

    def for_trainer(self) -> tuple[LightningModule, list[Callback]]:
        return self.module, [_Describing(self)]

    def take_weights(self, checkpoint: dict[str, Any], strict: bool = True) -> None:
        self.module.load_state_dict(checkpoint["state_dict"], strict)
        self.updates.fill_(checkpoint["global_step"])

    def validation_step(self, batch: EpisodeBatch, batch_idx: int) -> None:
        """It has no loss of ours. The callbacks score its policy."""

    def policy(self) -> Policy:
        given = self.module.policy()
        policy = _Filling(given if isinstance(given, Policy) else MarkovPolicy(given))
        policy.spaces = self.spaces
        return self.declaring(policy)


class _Filling(PolicyWrapper):
    """It trained on observations with their blanks filled, and may be given raw ones. It obeys `eligible`."""

    spaces: Spaces

    def __call__(self, history: History) -> Decision:
        observations = filled(history.observations, self.spaces)
        decision = self.policy(History(observations, history.actions, history.earned, history.timesteps))
        if (is_open := open_actions(observations[:, -1], self.spaces)) is None:
            return decision
        if isinstance(decision, Categorical):
            return Categorical(logits=masked(decision.logits, observations[:, -1], self.spaces))
        chosen = torch.nn.functional.one_hot(draw(decision).long().flatten(), is_open.shape[-1])
        return (is_open * (1 + chosen)).argmax(dim=-1)  # its own choice if that is open, or else the first open one


class _Describing(Callback):
    def __init__(self, own: OwnModule) -> None:
        self.own = own

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["lit_ope"] = self.own.description()
        checkpoint[pl_module.CHECKPOINT_HYPER_PARAMS_KEY] = plain_values(pl_module.hparams)
