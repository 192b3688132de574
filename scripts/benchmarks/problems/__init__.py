"""Small off-policy evaluation problems with known values. Each function draws a fresh log from a generator."""

from collections.abc import Callable

import numpy as np

from scripts.benchmarks.problems import sequential, tables
from scripts.benchmarks.problems.base import Candidate, Problem, Truth

__all__ = ["PROBLEMS", "Candidate", "Problem", "Truth"]

PROBLEMS: dict[str, Callable[[np.random.Generator], Problem]] = {
    make.__name__: make
    for make in (
        sequential.cruise_control,
        sequential.help_desk,
        sequential.language_app,
        sequential.tutoring,
        sequential.water_pumps,
        tables.bakery,
        tables.card_payments,
        tables.deliveries,
        tables.infusion,
        tables.job_training,
        tables.migraine,
        tables.newsletter,
        tables.scholarships,
        tables.shop_front,
    )
}
