"""Choosing among the actors of a run, in simulators that the optimiser never used."""

from functools import partial
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_ope.core.checks import checked
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.estimators.means import MEAN
from lit_ope.evaluation.estimators.simulated import SIMULATOR_CHECKS
from lit_ope.evaluation.fitted.models import FittedModels
from lit_ope.models.improver import PolicyImprover
from lit_ope.training.ranks import on_rank_zero, shared_map

# The transformer that copies an actor strays a little further than it does, so an actor must pass with room to spare.
MARGIN = 1.15


class Selection(Callback):
    """Logs `improve/value`, and keeps the supported actor with the highest value. A later one wins a near-tie."""

    def __init__(self, judge: FittedModels, every: int) -> None:
        self.judge, self.every = judge, every
        self._logs = float(MEAN.run(judge.study, Candidate("the logging policy", None, judge)).value)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Here and not in a validation, which comes after a checkpoint: that must hold the choice."""
        if trainer.global_step % self.every:
            return
        assert isinstance(pl_module, PolicyImprover)
        if self.judge.study.one_step:  # there is no judge's simulator to roll out in, so the last actor is kept
            pl_module.keep_if_best(trainer.global_step)
            return
        simulator = self.judge.simulator
        found = simulator.from_starts(pl_module.policy(), partial(shared_map, trainer))

        def score() -> dict[str, float]:
            (shares, disagreement), value = simulator.strangeness(found), float(found.returns.mean())
            figures = shares.figures() | {"disagreement": disagreement}
            strict = {name: figure * MARGIN for name, figure in figures.items()} | {"chance_share": shares.chance}
            supported = checked(Estimate(value, diagnostics=strict), SIMULATOR_CHECKS).supported
            spread = float(found.returns.mean(axis=1).std(ddof=1))
            # The final verdict will need about this much room between the value and the logs.
            room = value - 3.5 * spread - self.judge.coverage.allowance(shares, value) - self._logs
            return {"value": value, "spread": spread, "room": room, "supported": float(supported), **figures}

        figures = on_rank_zero(trainer, score)
        if figures["supported"] and figures["room"] > 0:
            pl_module.keep_if_best(figures["value"], figures["spread"])
        elif figures["supported"]:  # it ranks below every actor that has room
            pl_module.keep_if_best(self._logs + figures["room"])
        for logger in trainer.loggers:
            logger.log_metrics({f"improve/{name}": x for name, x in figures.items()}, trainer.global_step - 1)
