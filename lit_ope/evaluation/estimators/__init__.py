"""The estimators, a file for each family."""

from lit_ope.evaluation.estimators import fitted_q, local, marginal, means, simulated, weighted

# Of two that are about equally precise, the earlier is the headline. It rests on fewer assumptions.
ESTIMATORS = (
    simulated.ASSISTED,
    means.MEAN,
    means.DIFFUSION,
    *weighted.FAMILY,
    local.LOCAL,
    marginal.MIS,
    simulated.MODEL,
    fitted_q.FQE,
)
BY_NAME = {estimator.name: estimator for estimator in ESTIMATORS}
