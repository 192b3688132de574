"""Choosing among the actors of a run, in simulators that the optimiser never used."""

from functools import partial
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_ope.core.checks import objections
from lit_ope.evaluation.estimators.simulated import ROLLOUT_CHECKS, return_scale, untested_share
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.models.improver import PolicyImprover
from lit_ope.training.ranks import on_rank_zero, shared_map

# The transformer that copies an actor strays a little further than it does, so an actor must pass the checks easily.
STRICTNESS = 1.15


class Selection(Callback):
    """Logs `improve/value`, and keeps the supported actor with the highest value. A later one wins a near-tie."""

    def __init__(self, evaluator: Evaluator, every: int) -> None:
        self.evaluator, self.every = evaluator, every
        self._logs = evaluator.mean.value

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Here and not in a validation, which comes after a checkpoint: that must hold the choice."""
        if trainer.global_step % self.every:
            return
        assert isinstance(pl_module, PolicyImprover)
        evaluator = self.evaluator
        if evaluator.study.one_step:  # the evaluator has no simulator to roll out in, so the last actor is kept
            pl_module.keep_if_best(trainer.global_step)
            return
        simulation = evaluator.share_simulator(partial(on_rank_zero, trainer))
        found = simulation.shared(pl_module.policy(), partial(shared_map, trainer))

        def score() -> dict[str, float]:
            figures, value = evaluator.nuisances.simulated.coverage.figures(found), float(found.returns.mean())
            strict = {name: figure * STRICTNESS for name, figure in figures.items() if name != "unexplained_share"}
            supported = not objections(figures | strict, ROLLOUT_CHECKS)
            spread = float(found.returns.mean(axis=1).std(ddof=1))
            # The final verdict will need about this much between the value and the logs.
            needed = 3.5 * spread + untested_share(figures) * return_scale(evaluator.study, value)
            margin = value - needed - self._logs
            return {"value": value, "spread": spread, "margin": margin, "supported": float(supported), **figures}

        figures = on_rank_zero(trainer, score)
        if figures["supported"] and figures["margin"] > 0:
            pl_module.keep_if_best(figures["value"], figures["spread"])
        elif figures["supported"]:  # it ranks below every actor that has a margin
            pl_module.keep_if_best(self._logs + figures["margin"])
        for logger in trainer.loggers:
            logger.log_metrics({f"improve/{name}": x for name, x in figures.items()}, trainer.global_step - 1)
