"""Bayesian linear regression that learns which groups of features matter (MacKay 1992; Tipping 2001)."""

import numpy as np

ROUNDS = 8


def relevance(
    grams: np.ndarray, moments: np.ndarray, noise: float, groups: np.ndarray, families: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The prior variance [F] of each coefficient, and the maps [K, F, F] from `moments` to posterior means.

    K regressions share one prior. Each round sets a group's variance to its squared coefficients over the number of
    them that the data determines, and pulls it towards that of its family, as if by one more coefficient.

    Args:
        grams, moments: X'X [K, F, F] and X'y [K, F].
        noise: the variance of y about its fit.
        groups, families: [F], numbered from 0. The features of a group are in one family.
    """
    variances = 0.1 * noise / np.bincount(families)[families]
    for _ in range(ROUNDS):
        maps = np.linalg.inv(grams + np.diag(noise / variances))
        squares = np.square(maps @ moments[..., None]).sum(axis=(0, 2))
        determined = (1 - noise * maps.diagonal(axis1=1, axis2=2) / variances).sum(axis=0).clip(min=1e-9)
        usual = (np.bincount(families, squares) / np.bincount(families, determined).clip(min=1e-9))[families]
        variances = (np.bincount(groups, squares)[groups] + usual) / (np.bincount(groups, determined)[groups] + 1)
        variances = variances.clip(1e-9 * noise, 1e4 * noise)
    return variances, np.linalg.inv(grams + np.diag(noise / variances))
