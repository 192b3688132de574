"""The Decision Transformer, trained with double policy estimation (Zhou, Lan and Aggarwal)."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require, require_discount, require_positive
from lit_ope.core.in_graph import filled, masked
from lit_ope.core.policy import chosen_actions
from lit_ope.core.progress import progress_bar
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.distillation import DistillationBatch, DistillationData
from lit_ope.data.loaders import Draws
from lit_ope.data.windows import Window
from lit_ope.functional import dpe_loss
from lit_ope.functional.dpe_loss import Advantage, Density, Dimensions, weighted_mean
from lit_ope.models.base import Model
from lit_ope.models.behavior import behavior_class
from lit_ope.models.cql_behavior import CQLBehaviorPolicy
from lit_ope.models.small_policy import action_error
from lit_ope.models.transformer_policy import TransformerPolicy
from lit_ope.nets.layers import ActionCoder, Standardizer, mlp
from lit_ope.nets.transformer import DecisionTransformerNet

MAX_TIMESTEPS = 4096


class DPEDecisionTransformer(Model):
    """A Decision Transformer whose loss is weighted by the ratio of a fitted target to a fitted behaviour policy.

    With `weights=False` and `advantage="none"` it is the plain Decision Transformer.

    Args:
        target_return: the return that the policy is asked for. Null takes the logs' 90th percentile.
        return_scale: returns are divided by this. Null takes the logs' largest absolute return.
        gamma: the discount of the value estimates. Training is undiscounted.
        context: steps that the transformer reads.
        layers: transformer blocks.
        heads: attention heads.
        width: size of a token.
        dropout: on embeddings, attention and residual branches.
        learning_rate: AdamW's peak rate.
        weight_decay: AdamW's weight decay.
        warmup_steps: updates over which the rate rises.
        cosine_decay: whether the rate then falls to 0.
        max_grad_norm: the transformer's and the baseline's gradients are each clipped to this norm.
        weights: whether the loss uses the DPE weights.
        weighted: what they multiply: the whole `loss`, or only the `advantage`, which leaves the MSE term unweighted.
        density: how a policy's probability of an action is measured.
        cdf_offset: the half-width of the `cdf` density, in action units.
        dimensions: how the weights of an action's dimensions combine.
        cumulative: whether weights multiply along the window, as in equation 2.
        advantage: the form of the advantage factor.
        lookahead: the advantage sums rewards to the `episode`'s end, or takes one `step` and then the baseline.
        beta: the strength of the advantage factor, per standard deviation of the advantage.
        behavior: how the behaviour policy is fitted: by maximum likelihood, or as CQL's actor (section 5.3).
        behavior_steps: updates of the behaviour policy's warm-up.
        behavior_width: units in its hidden layers.
        compiled: whether training runs the transformer through torch.compile, with CUDA graphs on a GPU.
        conditioned: whether it reads the return-to-go. Without that it copies the logging policy as it was, and so
            draws discrete actions at random with the probabilities that it has learned.
    """

    default_steps = 100_000
    gains_from_bf16 = True
    held_out_metric = "action_mse"
    test_settings = ("target_return", "gamma")

    def __init__(
        self,
        target_return: float | None = None,
        return_scale: float | None = None,
        gamma: float = 1.0,
        context: int = 20,
        layers: int = 3,
        heads: int = 1,
        width: int = 128,
        dropout: float = 0.1,
        learning_rate: float = 1e-4,
        weight_decay: float = 1e-4,
        warmup_steps: int = 10_000,
        cosine_decay: bool = False,
        max_grad_norm: float = 0.25,
        weights: bool = True,
        weighted: Literal["loss", "advantage"] = "advantage",
        density: Density = "clipped_pdf",
        cdf_offset: float = 0.1,
        dimensions: Dimensions = "mean",
        cumulative: bool = False,
        advantage: Advantage = "exp",
        lookahead: Literal["episode", "step"] = "step",
        beta: float = 0.4,
        behavior: Literal["likelihood", "cql"] = "likelihood",
        behavior_steps: int = 3000,
        behavior_width: int = 128,
        compiled: bool = False,
        conditioned: bool = True,
    ) -> None:
        super().__init__()
        require_positive(return_scale=return_scale, context=context, layers=layers, heads=heads, width=width)
        require_positive(learning_rate=learning_rate, max_grad_norm=max_grad_norm, cdf_offset=cdf_offset)
        require_positive(behavior_steps=behavior_steps, behavior_width=behavior_width)
        require(width % heads == 0, f"width is {width}. Give a multiple of heads, {heads}.")
        require(0 <= dropout < 1, f"dropout is {dropout}. Give a share from 0 to below 1.")
        require(weight_decay >= 0, f"weight_decay is {weight_decay}. Give a number from 0.")
        require_discount(gamma)
        self.save_hyperparameters(logger=False)
        self._compiled_net: Callable[..., Tensor] | None = None
        self.distillation: DistillationData | None = None

    def teach(self, distillation: DistillationData | None) -> None:
        """Train on an improved actor's `distillation` data in place of the log. With None, go back to the log."""
        self.distillation, self.unseen = distillation, distillation.unseen if distillation else None
        self.training_record = distillation.training_record if distillation else None
        if self.baseline is not None:
            self.baseline.requires_grad_(distillation is None)

    @property
    def reads_returns(self) -> bool:
        return self.hparams["conditioned"] and self.unseen is None

    @property
    def samples(self) -> bool:
        """Whether its policy is a distribution. The likeliest action alone would be another policy than the logger."""
        return self.spaces.discrete and not self.hparams["conditioned"] and self.unseen is None

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        spaces, returns = data.spaces, data.train_episodes.completed_returns
        require(
            spaces.observation_dim > len(spaces.schema.eligible.labels if spaces.schema.eligible else ()),
            "the log has no observations. Name the columns that a policy may read, as in --data.columns obs=age+city.",
        )
        return {
            "spaces": spaces.stored(),
            "timesteps": min(int(data.train_episodes.lengths.max()), MAX_TIMESTEPS),
            "good_return": float(
                np.quantile(returns[data.train_episodes.in_proportion()], 0.5 + 0.4 * data.log.direction)
            ),
            "largest_return": float(np.abs(returns).max()) or 1.0,
        }

    def build(self, **shape: Any) -> None:
        settings = self.hparams
        self.spaces = spaces = Spaces.from_stored(shape["spaces"])
        self.timesteps, self.direction = (
            shape["timesteps"],
            spaces.schema.direction(spaces.schema.column_of("reward") or "reward"),
        )
        self.target_return = shape["good_return"] if settings["target_return"] is None else settings["target_return"]
        self.return_scale = settings["return_scale"] or shape["largest_return"]
        self.standardize, self.coder = Standardizer(spaces.observation_dim), ActionCoder(spaces)
        sizes = {name: settings[name] for name in ("width", "layers", "heads", "dropout")}
        self.net = DecisionTransformerNet(spaces.observation_dim, spaces.action_features, self.timesteps, **sizes)
        self.behavior = (CQLBehaviorPolicy if settings["behavior"] == "cql" else behavior_class(spaces))(
            width=settings["behavior_width"]
        )
        self.behavior.seed = self.seed
        self.behavior.restore_shape(shape["spaces"])
        self.behavior.requires_grad_(False)
        # A net of its own: given the return-to-go tokens, it would copy its target and the advantage would vanish.
        self.baseline = None if settings["advantage"] == "none" else mlp(spaces.observation_dim + 1, 1, 128, 2)

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        self.standardize.fit(data.train_episodes.features)
        self.behavior.fit_scalers(data)

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        data.conform(self.spaces)
        self.spaces.require_fit(data.spaces, "the model")

    def on_fit_start(self) -> None:
        if not self.behavior.updates:  # a checkpoint holds the fitted one
            self._warm_up()
        if self.hparams["compiled"]:
            # A CUDA graph reuses its output's memory, which a second pass before the update would overwrite.
            graphs = self.device.type == "cuda" and self.trainer.accumulate_grad_batches == 1
            mode = "reduce-overhead" if graphs else None
            self._compiled_net = torch.compile(self.net.forward, mode=mode, fullgraph=True, dynamic=False)

    def _warm_up(self) -> None:
        """Fit the behaviour policy and freeze it. These updates do not count towards `max_steps`."""
        trainer: Any = self.trainer
        steps, every = self.hparams["behavior_steps"], trainer.log_every_n_steps
        show = trainer.is_global_zero and trainer.progress_bar_callback is not None
        with progress_bar("behavior", steps, show=show) as bar:
            for step, loss in enumerate(self.behavior.requires_grad_(True).warm_up(self.data, steps), 1):
                bar.update()
                for logger in trainer.loggers if every and step % every == 0 else ():
                    logger.log_metrics({"behavior/nll": loss.item(), "behavior/step": step}, step - 1)
        self.behavior.requires_grad_(False).updates.fill_(steps)
        for parameter in self.behavior.parameters():  # ranks on different hardware round differently
            parameter.copy_(trainer.strategy.broadcast(parameter.cpu()))

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        draw = data.window_draws if self.distillation is None else self.distillation.draws
        return draw(self.hparams["context"], data.batch_size, self.seed, device)

    def forward(
        self, returns_to_go: Tensor, observations: Tensor, actions: Tensor, timesteps: Tensor, last_only: bool = False
    ) -> Tensor:
        """Raw outputs [B, K, action features] for windows in environment units. `coder.decode` makes them actions."""
        observations = observations if self.training else filled(observations, self.spaces)
        if self.timesteps == 1 and last_only:  # it has seen only first steps, so a history would be noise to it
            observations, actions, timesteps = observations[:, -1:], actions[:, -1:], 0 * timesteps[:, -1:]
            returns_to_go = 0 * returns_to_go[:, -1:] + self.target_return
        scaled = (
            returns_to_go * self.reads_returns / self.return_scale,
            self.standardize(observations),
            self.coder(actions),
        )
        net = self._compiled_net if self._compiled_net and self.training else self.net
        return masked(
            net(*scaled, timesteps, last_only), observations[:, -1:] if last_only else observations, self.spaces
        )

    def policy(self, fast: bool = False) -> TransformerPolicy:
        """With `fast`, it computes in bf16 where the hardware has it, as training does."""
        return TransformerPolicy(self, fast)

    def training_step(self, batch: Window | DistillationBatch, batch_idx: int) -> Tensor:
        if isinstance(batch, DistillationBatch):
            loss = self.distillation_loss(*batch)
            if self.logs_this_step:
                self.log_figures({"train/loss": loss})
            return loss
        context, length = self.hparams["context"], batch.valid.shape[1]
        if length != context:  # the user's own loader
            require(length > context, f"the windows have {length} steps. Give the DataModule context={context}.")
            batch = Window._make(column[:, :context] for column in batch)
        loss, statistics = self.loss(batch, with_statistics=self.logs_this_step)
        if statistics:
            self.log_figures({f"train/{name}": value for name, value in ({"loss": loss} | statistics).items()})
        return loss

    def distillation_loss(self, window: Window, labels: Tensor) -> Tensor:
        outputs = self(window.returns_to_go, window.observations, window.actions, window.timesteps)
        if self.spaces.discrete:
            errors = -(labels * outputs.log_softmax(dim=-1)).sum(dim=-1, keepdim=True)
        else:
            errors = (outputs.tanh() - self.coder(labels)).square()
        return weighted_mean(errors, window.valid[..., None].float())

    def held_out_loss(self, episodes: Episodes) -> float:
        """The squared error of its actions, or the share that is wrong, given the logged return-to-go."""
        hindsight = episodes.completed_returns[episodes.episode_index] - episodes.earned
        return action_error(chosen_actions(self.policy(), episodes, earned=self.target_return - hindsight), episodes)

    def loss(self, batch: Window, with_statistics: bool = False) -> tuple[Tensor, dict[str, Tensor]]:
        outputs = self(batch.returns_to_go, batch.observations, batch.actions, batch.timesteps)
        residuals = None if self.baseline is None else batch.returns_to_go / self.return_scale - self.expected(batch)
        valid = batch.valid[..., None].float()
        if self.spaces.discrete:
            errors = -outputs.log_softmax(dim=-1).gather(-1, batch.actions[..., None])
        else:
            errors = (outputs.tanh() - self.coder(batch.actions)).square()
        weights = valid * self._weights(outputs, batch) if self.hparams["weights"] else valid

        on_advantage = self.hparams["weighted"] == "advantage"
        factors, statistics = valid if on_advantage else weights, {}
        if residuals is not None:
            squares = residuals.square()[..., None]
            statistics["baseline_loss"] = weighted_mean(squares, weights.mean(dim=-1, keepdim=True).square())
            advantages = self.direction * residuals.detach()[..., None] * valid
            if self.hparams["lookahead"] == "step":
                advantages = dpe_loss.one_step_advantages(advantages)
            advantages = advantages / weighted_mean(advantages.square(), valid).sqrt().clamp(min=1e-6)
            if on_advantage:
                advantages = advantages * weights / weighted_mean(weights, valid)
            factors = factors * dpe_loss.advantage_factor(advantages, self.hparams["advantage"], self.hparams["beta"])
        loss = weighted_mean(errors, factors) + statistics.get("baseline_loss", 0)
        if not with_statistics:
            return loss, {}
        mean = weighted_mean(weights, valid)
        return loss, statistics | {
            "action_error": weighted_mean(errors, valid),
            "weight_mean": mean,
            "weight_max": weights.max(),
            "weight_ess_share": mean.square() / weighted_mean(weights.square(), valid),
        }

    def expected(self, batch: Window) -> Tensor:
        """[B, K]: the baseline's scaled return-to-go, from the state and the time alone."""
        assert self.baseline is not None
        inputs = torch.cat([self.standardize(batch.observations), batch.timesteps[..., None] / self.timesteps], dim=-1)
        return self.baseline(inputs)[..., 0].float()

    @torch.no_grad()
    def _weights(self, outputs: Tensor, batch: Window) -> Tensor:
        mode, offset = self.hparams["density"], self.hparams["cdf_offset"]
        behavior_policy = self.behavior(batch.observations)
        if self.spaces.discrete:
            target = outputs.softmax(dim=-1).gather(-1, batch.actions[..., None])
            behavior = behavior_policy.log_prob(batch.actions).exp()[..., None]
        else:
            target_policy = dpe_loss.target_distribution(self.coder.decode(outputs), batch.actions)
            target = dpe_loss.action_density(target_policy, batch.actions, mode, offset)
            behavior = dpe_loss.action_density(behavior_policy, batch.actions, mode, offset)
        weights = dpe_loss.dpe_weights(target, behavior, mode, self.hparams["dimensions"])
        return dpe_loss.window_products(weights, batch.valid) if self.hparams["cumulative"] else weights

    def configure_optimizers(self) -> Any:
        groups: list[dict[str, Any]] = [{"params": self.net.parameters()}]
        if self.baseline is not None:
            groups.append({"params": self.baseline.parameters(), "lr": 1e-3})
        settings = self.hparams
        optimizer = torch.optim.AdamW(
            groups, settings["learning_rate"], weight_decay=settings["weight_decay"], fused=self.fused
        )
        return self.schedule(optimizer, settings["warmup_steps"], settings["cosine_decay"])

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Group by group, so that the baseline's gradient never shrinks the transformer's.
        for group in optimizer.param_groups:
            nn.utils.clip_grad_norm_(group["params"], self.hparams["max_grad_norm"], foreach=True)
