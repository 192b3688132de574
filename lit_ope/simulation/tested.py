"""A simulator together with its tests against a log."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.nuisance.cache import ModelCache
from lit_ope.nuisance.memory import Residuals
from lit_ope.simulation.backtest import Backtest
from lit_ope.simulation.coverage import Coverage, fit_behavior
from lit_ope.simulation.learned import LearnedSimulator
from lit_ope.simulation.rollouts import Rollouts, Simulation
from lit_ope.simulation.simulator import Ensemble


@dataclass(frozen=True, eq=False)
class TestedSimulator:
    """Attributes:
    states: the log as the simulator's states.
    imitation: rollouts of the fitted logging policy, whose real returns the log holds.
    """

    simulator: Ensemble
    simulation: Simulation
    states: Episodes
    coverage: Coverage
    backtest: Backtest
    imitation: Rollouts

    @classmethod
    def of(cls, simulator: Ensemble, log: Episodes, gamma: float, horizon: int, cache: ModelCache) -> "TestedSimulator":
        states, everything, behavior = simulator.states_of(log), np.arange(len(log)), fit_behavior(log, cache)
        simulation = Simulation(simulator.on(cache.device), log, gamma, horizon, cache.seed)
        coverage = Coverage(simulator, states, behavior, cache.seed)
        backtest = Backtest.of(simulator, log, states, everything, cache.seed)
        imitation = simulation.run(behavior.policy(), simulation.spread(everything, behavior.policy()))
        return cls(simulator, simulation, states, coverage, backtest, imitation)

    @property
    def residuals(self) -> Residuals | None:
        """The held-out residuals, if the simulator was learned from this very log."""
        simulator = self.simulator
        if isinstance(simulator, LearnedSimulator) and simulator.fitted_to == self.simulation.log.fingerprint:
            return simulator.residuals
        return None

    def backtest_on(self, episodes: np.ndarray) -> Backtest:
        if len(episodes) == len(self.states):
            return self.backtest
        return Backtest.of(self.simulator, self.simulation.log, self.states, episodes, self.simulation.seed)

    def summary(self) -> dict[str, Any]:
        """For the report: what the simulator is, and how it does on held-out steps and end to end."""
        imitated = {"fitted_logger_value": float(self.imitation.returns.mean())}
        return self.simulator.summary() | self.backtest.explained() | imitated
