"""The estimators, a file for each family."""

from lit_ope.evaluation.estimators import marginal, means, simulated, weighted
from lit_ope.evaluation.estimators.base import Estimator

# The ladder, from the fewest assumptions and the least work to the most.
ESTIMATORS: tuple[Estimator, ...] = (
    means.MEAN,
    means.DIFFUSION,
    simulated.ASSISTED,
    *weighted.FAMILY,
    marginal.MIS,
    simulated.MODEL,
    marginal.FQE,
)
BY_NAME = {estimator.name: estimator for estimator in ESTIMATORS}
