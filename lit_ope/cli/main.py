"""The `lit_ope` command: picks the subcommand, and turns expected failures into one message."""

import argparse
import errno
import gc
import logging
import sys
from importlib import import_module

from lit_ope.core.errors import InputError, RunError

COMMANDS = {
    "fit": "train a model from logged episodes",
    "test": "score the newest finished run, or a given one",
    "evaluate": "estimate what policies are worth from logs alone",
    "predict": "give each row of a table its action",
    "inspect": "say what a log holds and what it allows",
    "collect": "run a policy in an environment and save the episodes",
    "export": "save a trained policy as ONNX",
}


def main(args: list[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    parser = argparse.ArgumentParser("lit_ope", description="Train and evaluate policies from logged episodes.")
    parser.epilog = "Any command takes `--import MODULE`, for a module or .py file that defines your own subclasses."
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(args[:1]).command
    shared = argparse.ArgumentParser(f"lit_ope {command}", add_help=False, allow_abbrev=False)
    shared.add_argument("--import", dest="modules", action="append", default=[])
    given, rest = shared.parse_known_args(args[1:])

    log, handler = logging.getLogger("lit_ope"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        for module in given.modules:
            import_module("lit_ope.policies.user_code").import_object(module, "__name__")
        import_module(f"lit_ope.cli.{command}").main(rest)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    except RunError as error:
        parser.exit(1, f"error: {error}\n")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            parser.exit(1, f"error: {error}. Free some space and repeat the command; saved files are whole.\n")
        if error.filename is None:
            raise
        parser.exit(2, f"error: {error.filename}: {error.strerror}. Give a path that you can read and write.\n")
    except KeyboardInterrupt:
        parser.exit(130)
    finally:
        log.removeHandler(handler)


def program() -> None:
    """`main` as a whole process. Left alone, Python's cycle collector spends over a second scanning torch's modules."""
    gc.set_threshold(50_000)
    try:
        main()
    finally:
        gc.freeze()  # so that the exit does not scan them again
