"""What tests in several folders share."""

import os
import struct
import subprocess
import sys
from pathlib import Path

from lit_ope.cli.main import main

ROOT = Path(__file__).parent.parent
TINY_MODEL = {"context": 3, "layers": 2, "width": 16, "warmup_steps": 5, "behavior_steps": 20, "behavior_width": 16}
TINY_FIT = [
    *("fit", "--config", "dpe_pendulum", "--data.batch_size", "8", "--rollouts.episodes", "3"),
    *(f"--model.{name}={value}" for name, value in (TINY_MODEL | {"dropout": 0.1}).items()),
]


def run_here(*args):
    """The command in this process. Returns its exit status."""
    try:
        main([str(arg) for arg in args])
    except SystemExit as stop:
        return stop.code
    return 0


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


def start(*args, cwd, launcher=(), **popen):
    command = [sys.executable, *launcher, "-m", "lit_ope", *map(str, args)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=cwd, text=True, **{"env": environment(), **pipes, **popen})


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def run(*args, cwd):
    """The command in a new process, which must succeed. Returns what it printed."""
    return finish(start(*args, cwd=cwd))


def wandb_records(path):
    """The records of an offline run: after a 7-byte header, chunks within blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, body = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if (left := -position % 32768) and left < 7:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        body += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(body)
            body = b""


def wandb_history(path):
    """Every logged key, with its values as JSON text."""
    history = {}
    for record in wandb_records(path):
        for item in record.history.item:
            history.setdefault(item.key or ".".join(item.nested_key), []).append(item.value_json)
    return history
