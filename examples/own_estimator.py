import numpy as np

import lit_ope


class Clipped(lit_ope.Estimator):
    """Importance sampling with each episode's weight capped at 10."""

    name, label = "clipped", "clipped importance sampling"
    uses_propensities = True  # so it need not assume that the observations hold all that the logger saw
    checks = (lit_ope.Check("clipped_share", 0.01, "{clipped_share:.0%} of the weights were clipped."),)

    def estimate(self, study, candidate):
        log = study.whole  # the episodes whose return is known, cut to the horizon
        log_ratios = candidate.log_probs[study.whole_rows] - log.log_probs
        weights = np.exp(np.add.reduceat(log_ratios, log.offsets[:-1]))
        terms = weights.clip(max=10) * study.returns
        value, error = terms.mean(), 1.96 * terms.std(ddof=1) / np.sqrt(len(terms))
        return lit_ope.Estimate(value, value - error, value + error).noting(clipped_share=np.mean(weights > 10))
