"""A policy under evaluation, and what it does at the logged steps."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.errors import require
from lit_ope.core.policy import (
    History,
    LoggedProbabilities,
    Policy,
    batch_rows,
    chosen_actions,
    draw,
    logged_log_probs,
)
from lit_ope.core.seeding import seeded
from lit_ope.evaluation.needs import Traits
from lit_ope.policies.checked import CheckedPolicy
from lit_ope.policies.matching import matched_to_log

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels
    from lit_ope.evaluation.fitted.simulation import Simulation

PROBE_STEPS = 2000
T = TypeVar("T")


class Candidate:
    """Making one tries the policy on part of the log, so that a broken policy is reported before any training.

    Attributes:
        policy: where it can act, the policy, held to the log's shapes.
        models: what has been fitted to the log.
        simulation: its rollouts in the learned simulators, where ranks have already shared them.
    """

    def __init__(
        self,
        name: str,
        source: Policy | LoggedProbabilities | None,
        models: "FittedModels",
        actions_as: str | None = None,
    ) -> None:
        """With no `source`, it stands for the logging policy."""
        self.name, self.source, self.models, self.study = name, source, models, models.study
        self.simulation: Simulation | None = None
        self.probe_drift = math.inf  # the mean size of a step's log-ratio, where the probe could measure it
        self._found: dict[object, Any] = {}
        self.traits = Traits(source is not None, isinstance(source, LoggedProbabilities), acts=False, markov=False)
        if isinstance(source, Policy) and self.study.episodes.actions is not None:
            self.policy = CheckedPolicy(
                name, matched_to_log(name, source, self.study.episodes, actions_as), self.study.spaces
            )
            with seeded(self.study.seed), torch.no_grad():
                self._probe()

    def _probe(self) -> None:
        study, log = self.study, self.study.episodes
        count = int(np.clip(PROBE_STEPS * len(log) // log.steps, 1, len(log)))
        sample = log.select(np.linspace(0, len(log) - 1, count).astype(int)).head(PROBE_STEPS)
        stochastic = isinstance(self.policy(History.start(torch.from_numpy(study.logged_starts[:2]))), Distribution)
        self.traits = Traits(
            has_probabilities=stochastic or study.spaces.discrete, markov=self.policy.markov, tried=True
        )
        chosen = chosen_actions(self.policy, sample)
        log_probs = logged_log_probs(self.policy, sample) if stochastic else None
        if log_probs is not None and sample.log_probs is not None:
            self.probe_drift = float(np.abs(log_probs - sample.log_probs).mean())
        if not study.on_policy:
            return
        assert sample.actions is not None
        if log_probs is None:
            repeatable = np.array_equal(chosen, chosen_actions(self.policy, sample))
            tolerance = 0 if study.spaces.discrete else 0.02 * np.subtract(study.spaces.high, study.spaces.low)
            differs = repeatable * (
                np.abs(chosen.clip(sample.actions.min(), sample.actions.max()) - sample.actions) > tolerance
            )
        else:
            differs = np.isneginf(log_probs) if sample.log_probs is None else np.abs(log_probs - sample.log_probs) > 0.1
        require(
            np.mean(differs) <= 0.1,
            f"--on_policy says that {self.name!r} wrote this log, but it disagrees with {np.mean(differs):.0%} of the "
            "logged steps that were tried. Give the logging policy itself, with its noise, or leave --on_policy out.",
        )

    def once(self, key: object, make: Callable[[], T]) -> T:
        """What `make` gives, kept for the other estimators of this candidate."""
        if key not in self._found:
            self._found[key] = make()
        return self._found[key]

    def kept(self, key: object) -> Any:
        """What `once` has made for this key, or None."""
        return self._found.get(key)

    def forget(self) -> None:
        """Free what was kept. On a long log that is several numbers for each step."""
        self._found.clear()

    @property
    def in_sample(self) -> bool:
        """Whether it says that it learned from this very log."""
        return (
            self.traits.acts
            and not self.study.on_policy
            and self.policy.trained_on == self.study.episodes.source_fingerprint
        )

    @cached_property
    def judges(self) -> np.ndarray:
        """[E]: the episodes that may judge it. For a policy that was optimised on this log, those kept from it."""
        log = self.study.episodes
        if not (self.in_sample and self.policy.unseen):
            return np.ones(len(log), bool)
        firsts, ends = np.array(self.policy.unseen).T
        stretch = np.searchsorted(firsts, log.offsets[:-1], "right") - 1
        inside = (stretch >= 0) & (log.offsets[1:] <= ends[stretch])
        require(
            inside.sum() > 1, f"{self.name!r} was optimised on this log in shorter windows. Give a shorter horizon."
        )
        return inside

    @cached_property
    def actions(self) -> np.ndarray:
        """[N, ...]: an action of its own at each logged step."""
        with seeded(self.study.seed):
            return chosen_actions(self.policy, self.study.episodes)

    @cached_property
    def log_probs(self) -> np.ndarray:
        """[N]: its log-probability of each logged action."""
        if isinstance(self.source, LoggedProbabilities):
            with np.errstate(divide="ignore"):
                return np.log(self.source.probabilities)
        with seeded(self.study.seed, 1):
            return logged_log_probs(self.policy, self.study.episodes)

    @torch.no_grad()
    def draws(self, observations: Tensor, count: int, stream: int) -> Tensor:
        """[B, count, ...]: its actions at `observations`, or at states, if it remembers nothing before them."""
        parts = []
        with seeded(self.study.seed, 2, stream):
            for part in observations.split(batch_rows(self.study.spaces.action_count)):
                decision = self.policy(History.start(part[:, : self.study.episodes.observation_dim]))
                parts.append(torch.stack([draw(decision) for _ in range(count)], dim=1))
        return torch.cat(parts)
