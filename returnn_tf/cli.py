"""The command line: `rnn.py CONFIG... [++key value]...`, also installed as `returnn-tf`."""

from __future__ import annotations

import os
import pkgutil
import select
import sys
from collections.abc import Callable, Sequence
from functools import partial

from returnn_tf import compat
from returnn_tf.allocator import keep_freed_memory
from returnn_tf.commands import COMMANDS, help_on, overview
from returnn_tf.config import load_config
from returnn_tf.config.arguments import open_config, parse, take_flags
from returnn_tf.config.locate import format_error
from returnn_tf.errors import UserError, closest
from returnn_tf.log import start_logging
from returnn_tf.quick_import import hurry_tensorflow, without_garbage_collection

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments:
        print(overview(), file=sys.stderr)
        return 2
    return guarded(lambda: _run(arguments))


def guarded(action: Callable[[], None]) -> int:
    """Runs a command, and returns its exit status. A user's mistake ends as one message."""
    hurry_tensorflow()
    keep_freed_memory()
    start_logging()  # until a config names its own
    try:
        action()
        sys.stdout.flush()
    except UserError as error:
        config = compat.active_config()
        print(format_error(error, config.files if config else ()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        if not _output_is_closed():
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes again as it exits
        return _BROKEN_PIPE
    return 0


def _output_is_closed() -> bool:
    """As under `| head`, which is no fault."""
    poll = select.poll()
    poll.register(1, select.POLLOUT)
    return any(events & select.POLLERR for _, events in poll.poll(0))


def _run(arguments: Sequence[str]) -> None:
    first = arguments[0]
    if first != "tool" and {"-h", "--help"} & set(arguments):  # a tool has its own help
        print(help_on(first) if first in COMMANDS else overview())
        return
    if first not in COMMANDS and not os.path.exists(first) and (meant := closest(first, COMMANDS)):
        raise UserError(f"There is no config {first}. Did you mean the command {meant!r}?")
    if first in COMMANDS:
        pkgutil.resolve_name(COMMANDS[first].function)(arguments[1:])
    else:
        from returnn_tf.engine import run_task

        run_task(open_config(arguments))


def _inspect(command: str, arguments: Sequence[str]) -> None:
    with without_garbage_collection():
        from returnn_tf import inspection

        getattr(inspection, command)(*parse(arguments))


_check, _draw = partial(_inspect, "check"), partial(_inspect, "draw")


def _profile(arguments: Sequence[str]) -> None:
    from returnn_tf.inspection.profile import profile

    flags, others = take_flags(arguments, COMMANDS["profile"].defaults)
    if not flags["--batches"].isdecimal() or int(flags["--batches"]) < 1:
        raise UserError(f"--batches must be a whole number from 1 up, not {flags['--batches']!r}.")
    config = load_config(*parse(others))  # not open_config: its log files belong to the real run
    print(profile(config, int(flags["--batches"])))
