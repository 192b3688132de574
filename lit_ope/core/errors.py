"""The error that users are meant to read."""


class InputError(ValueError):
    """Bad input or options. The message names the file, the row or key, the cause and the fix.

    The command line prints it without a traceback and exits with status 2.
    """
