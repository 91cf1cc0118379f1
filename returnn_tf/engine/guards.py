"""What protects a training from other processes: from a second run, and from signals in the middle of a step."""

from __future__ import annotations

import errno
import fcntl
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from returnn_tf.errors import Place, UserError
from returnn_tf.files import remove
from returnn_tf.log import log


@contextmanager
def only_run_on(model: Path) -> Iterator[None]:
    """The system frees the lock however the process ends, so a killed run leaves nothing to clear away."""
    path, place = model.parent / f".{model.name}.lock", Place.setting("model")
    with ExitStack() as stack:
        try:
            model.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a"))
        except OSError as error:
            raise UserError(f"Cannot write to the folder {model.parent}: {error.strerror}.", place=place) from None
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                message = f"Another run is training {model}. Stop that one, or name another model."
                raise UserError(message, place=place) from None
            log.warning(f"Warning: {model.parent} takes no locks ({error.strerror}). Start no second run on it.")
        else:
            unfinished = re.compile(rf"\.\d+\.{re.escape(model.name)}\.((pretrain\.)?\d+|state|curves)\..*")
            remove(*(path for path in model.parent.iterdir() if unfinished.fullmatch(path.name)))
        yield


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """SIGTERM and Ctrl-C land in the list, and take effect when the block ends. A second Ctrl-C does not wait."""
    pending: list[int] = []

    def defer(number: int, _: object) -> None:
        if number == signal.SIGINT and pending:
            raise KeyboardInterrupt
        pending.append(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, defer) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield pending
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if pending:
        signal.raise_signal(pending[0])
        raise SystemExit(128 + pending[0])  # if another handler has swallowed it
