"""Messages between worker 0 and the others, and the watch that ends the job when one of them is lost."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from returnn_tf.cluster.health import Pulse, find_fault
from returnn_tf.cluster.link import Link
from returnn_tf.errors import UserError

_BEAT, _FAILED, _OVER, _DONE = "beat", "failed", "over", "done"
# A main thread gets this long to end by itself. One that is inside a collective never would.
_SECONDS_OF_GRACE = 5.0


class JobFailed(UserError):
    """Another worker is lost."""


class Switchboard:
    """Worker 0 judges all workers, and the others judge only it."""

    def __init__(self, rank: int, timeout: float) -> None:
        self._rank, self._timeout, self._tick = rank, timeout, min(timeout / 10, 1.0)
        self._links: dict[int, Link] = {}
        self._pulses = {0: Pulse()}
        self._inboxes: defaultdict[tuple[int, str], deque[Any]] = defaultdict(deque)
        self._news, self._hung_up, self._closed = threading.Condition(), threading.Event(), threading.Event()
        self._steps, self._waits = 0, False
        self._verdict, self._reported = "", False

    def connect(self, rank: int, link: Link) -> None:
        with self._news:
            self._links[rank], self._pulses[rank] = link, Pulse()
            if self._verdict:
                link.send(_OVER, self._verdict.partition("\n")[0])
        _start(self._listen, rank, link)
        if len(self._links) == 1:
            _start(self._beat)
            _start(self._watch)

    def send(self, rank: int, topic: str, value: Any = None) -> int:
        return self._links[rank].send(topic, value)

    def receive(self, rank: int, topic: str) -> Any:
        inbox = self._inboxes[rank, topic]
        with self.waiting(), self._news:
            self._news.wait_for(lambda: inbox or self._verdict or self._inboxes[rank, _DONE])
            if not inbox:
                self._condemn(rank, "has finished, but the others have not, so they cannot have the same config")
                raise JobFailed(self._verdict)
            return inbox.popleft()

    def advance(self) -> None:
        self._steps += 1
        if self._verdict:
            raise JobFailed(self._verdict)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.advance()
        self._waits = True
        try:
            yield
        finally:
            self._steps, self._waits = self._steps + 1, False

    def close(self) -> None:
        """Waits until all workers are done. After that, each may end as it likes."""
        if self._closed.is_set():
            return
        if self._rank:
            self.send(0, _DONE)
        for rank in self._links:
            self.receive(rank, _DONE)
        self._closed.set()
        for link in self._links.values():
            if not self._rank:
                link.send(_DONE)
            link.close()

    def abort(self, cause: str, *, is_certain: bool) -> str:
        """Ends the job for all. Returns what to report in place of this worker's own error, if anything.

        Unless the cause `is_certain`, it may just be how this worker noticed that another is gone.
        """
        if self._closed.is_set() or not self._links:
            return ""
        with self._news:
            self._news.wait_for(lambda: self._verdict, 0 if is_certain else _SECONDS_OF_GRACE / 2)
            is_first = not self._verdict
        if self._rank:
            if is_first:
                self.send(0, _FAILED, cause)
            # A launcher may kill all workers once one has ended, and worker 0 has yet to say why.
            self._hung_up.wait(_SECONDS_OF_GRACE / 2)
        elif is_first:
            self._condemn(0, "has failed")
        self._reported = True
        return "" if is_first and not (self._rank and self._verdict) else self._verdict

    def _listen(self, rank: int, link: Link) -> None:
        is_done = False
        for topic, value in link.messages():
            is_done |= topic == _DONE
            with self._news:
                if topic == _BEAT:
                    self._pulses[rank].beat(*value)
                elif topic == _FAILED:
                    self._condemn(rank, "has failed", value)
                elif topic == _OVER:
                    self._verdict = self._verdict or f"Worker {self._rank} stops. {value}"
                else:
                    self._inboxes[rank, topic].append(value)
                self._news.notify_all()
        if not is_done:
            self._condemn(rank, "has died")
        self._hung_up.set()

    def _beat(self) -> None:
        """Apart from the watch, as sending to a frozen worker can block."""
        while not self._closed.wait(self._tick):
            for link in list(self._links.values()):
                link.send(_BEAT, (self._steps, self._waits))

    def _watch(self) -> None:
        while not self._verdict:
            if self._closed.wait(self._tick):
                return
            with self._news:
                for pulse in self._pulses.values():
                    pulse.tick(self._tick)
                if self._rank:
                    self._pulses[0].still_for = 0.0  # whether worker 0 has reason to wait, only it knows
                else:
                    self._pulses[0].beat(self._steps, self._waits)
                if fault := find_fault(self._pulses, self._timeout):
                    self._condemn(*fault)
        time.sleep(_SECONDS_OF_GRACE)
        if not self._reported:
            print(self._verdict, file=sys.stderr, flush=True)
        os._exit(1)

    def _condemn(self, rank: int, fault: str, details: str = "") -> None:
        with self._news:
            if self._verdict:
                return
            host = self._links[rank].host if rank != self._rank else socket.gethostname()
            headline = f"Worker {rank} on {host} {fault}."
            self._verdict = f"{headline}\n{details}".rstrip()
            for link in () if self._rank else self._links.values():
                link.send(_OVER, headline)
            self._news.notify_all()


def _start(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, name=function.__name__, daemon=True).start()
