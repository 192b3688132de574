"""The estimators, a file for each family."""

from lit_ope.evaluation.estimators import fitted_q, means, simulated, weighted

# In the order in which the headline is picked: the fewer assumptions and the less variance, the earlier.
ESTIMATORS = (
    simulated.ASSISTED,
    means.MEAN,
    means.DIFFUSION,
    *weighted.FAMILY,
    simulated.MODEL,
    fitted_q.FQE,
)
BY_NAME = {estimator.name: estimator for estimator in ESTIMATORS}
