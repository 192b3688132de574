"""torchmetrics classes for the importance-sampling estimators. They give the same result on any number of ranks."""

from lit_ope.metrics.importance import (
    DoublyRobust,
    EffectiveSampleSize,
    ImportanceSampling,
    PerDecisionIS,
    WeightedIS,
    WeightedPerDecisionIS,
)

__all__ = [
    "DoublyRobust",
    "EffectiveSampleSize",
    "ImportanceSampling",
    "PerDecisionIS",
    "WeightedIS",
    "WeightedPerDecisionIS",
]
