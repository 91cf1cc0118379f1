"""The command `launch`: the workers of a job, as processes on this machine."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from returnn_tf.cli import main
from returnn_tf.cluster.placement import COUNT, MEETING, RANK
from returnn_tf.commands import COMMANDS
from returnn_tf.config.arguments import take_flags
from returnn_tf.errors import UserError

# Once one worker has failed, the others get this long to end by themselves. A frozen one never does.
_SECONDS_TO_END = 8.0
_SECONDS_BETWEEN_LOOKS = 0.05
_HOME = Path(__file__).parents[2]
_WORKER = f"import sys; sys.path[0] = {str(_HOME)!r}; from returnn_tf.cluster.launch import work; work()"


def launch(arguments: Sequence[str]) -> None:
    flags, rest = take_flags(arguments, COMMANDS["launch"].defaults)
    if not (flags["-n"].isdecimal() and int(flags["-n"]) and rest):
        raise UserError("Give the number of workers and a config, as in: returnn-tf launch -n 2 train.config")
    count = int(flags["-n"])
    workers: list[subprocess.Popen[bytes]] = []

    def stop(*_: object) -> None:
        """Not with SIGINT: Ctrl-C reaches the workers too, and they take a second one as an order not to save."""
        for worker in workers:
            worker.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    with tempfile.TemporaryDirectory() as folder:
        meeting = Path(folder, "meeting")

        def start(rank: int) -> None:
            variables = os.environ | {RANK: str(rank), COUNT: str(count), MEETING: str(meeting)}
            workers.append(subprocess.Popen([sys.executable, "-c", _WORKER, *rest], env=variables))

        try:
            # Worker 0 goes first, so that a config that does not load gives one message.
            start(0)
            while workers[0].poll() is None and not meeting.exists():
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            for rank in range(1, count if workers[0].poll() is None else 1):
                start(rank)
            status = _first_failure(workers)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    if status:
        raise SystemExit(status if status > 0 else 128 - status)


def work() -> None:
    """A worker's process. It does not outlive a launcher that is killed."""
    launcher = os.getppid()

    def follow_launcher() -> None:
        while os.getppid() == launcher:
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_launcher, daemon=True).start()
    sys.exit(main())


def _first_failure(workers: Sequence[subprocess.Popen[bytes]]) -> int:
    """Its exit status, or 0."""
    while not any(statuses := [worker.poll() for worker in workers]):
        if None not in statuses:
            return 0
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    rank, status = next((rank, status) for rank, status in enumerate(statuses) if status)
    if status < 0 and -status not in (signal.SIGINT, signal.SIGTERM):
        print(f"Worker {rank} was ended by a signal: {signal.strsignal(-status)}.", file=sys.stderr)
    deadline = time.monotonic() + _SECONDS_TO_END
    while time.monotonic() < deadline and None in [worker.poll() for worker in workers]:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return status
