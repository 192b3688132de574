"""The errors that users are meant to read."""

import math


class InputError(ValueError):
    """Bad input or options. The message names the file, the row or key, the cause and the fix.

    The command line prints it without a traceback and exits with status 2.
    """


class RunError(RuntimeError):
    """A run that cannot go on, such as one whose loss is no longer finite. Printed without a traceback; status 1."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_positive(**options: float | None) -> None:
    """Check each option that is set."""
    for name, value in options.items():
        require(value is None or 0 < value < math.inf, f"{name} is {value}. Give a number above 0.")


def require_discount(gamma: float) -> None:
    require(0 <= gamma <= 1, f"the discount gamma is {gamma}. Give a number from 0 to 1.")
