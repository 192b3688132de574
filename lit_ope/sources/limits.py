"""How large a log may be. Readers check sizes that a file declares before they allocate anything."""

from collections.abc import Iterable
from math import prod

from lit_ope.core.errors import InputError

MAX_STEPS = 100_000_000
MAX_VALUES = 2_000_000_000  # 8 GB of float32
MAX_CATEGORIES = 1_000  # in one text feature
MAX_ACTIONS = 100_000


def check_size(steps: int, values: int = 0) -> None:
    if steps > MAX_STEPS:
        raise InputError(f"it has {steps:,} steps or more, and the limit is {MAX_STEPS:,}. Give a sample of episodes.")
    if values > MAX_VALUES:
        raise InputError(
            f"it has {values:,} values or more, and the limit is {MAX_VALUES:,}. Give fewer episodes or features."
        )


def check_shapes(shapes: Iterable[tuple[int, ...]]) -> None:
    """Check arrays that each have one row a step."""
    arrays = [shape for shape in shapes if shape]
    check_size(max((shape[0] for shape in arrays), default=0), sum(map(prod, arrays)))
