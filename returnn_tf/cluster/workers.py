"""What the processes of a job do together. All must make the same calls, in the same order."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from returnn_tf.cluster.meeting import meet
from returnn_tf.cluster.placement import Placement
from returnn_tf.cluster.switchboard import JobFailed, Switchboard
from returnn_tf.config import Config
from returnn_tf.config.locate import format_error
from returnn_tf.errors import Place, UserError

T = TypeVar("T")

_DEFAULT_TIMEOUT = 600.0
_BYTES_PER_RECEIPT = 2**25


class Workers:
    """A process that works alone. Worker 0 is the one that writes."""

    rank, count = 0, 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Worker 0 gets the value of each worker. The others get their own."""
        return [value]

    def exchange(self, value: T) -> list[T]:
        """All get the value of each worker."""
        return [value]

    def collect(self, items: Iterable[T]) -> Iterator[T]:
        """Worker 0 gets the items of all workers, one of each in turn. The others get none, but must iterate."""
        return iter(items)

    def advance(self) -> None:
        """Says that this worker is not stuck, and raises an error if another is lost."""

    def waiting(self) -> AbstractContextManager[None]:
        """For a block that can only end when all workers have entered it."""
        return nullcontext()

    def finish(self) -> None:
        """Waits for all workers. After this, the end of a process is no failure."""

    def agree(self, what: str, value: Any, mend: str) -> None:
        values = self.exchange(value)
        for rank, other in enumerate(values):
            if other != values[0]:
                raise UserError(f"The workers differ in {what}: 0 has {values[0]}, and {rank} has {other}. {mend}")


class _Connected(Workers):
    def __init__(self, placement: Placement, board: Switchboard) -> None:
        self.rank, self.count, self._board = placement.rank, placement.count, board
        self._others = range(1, self.count)

    def gather(self, value: T) -> list[T]:
        if self.rank:
            self._board.send(0, "value", value)
            return [value]
        return [value, *(self._board.receive(rank, "value") for rank in self._others)]

    def exchange(self, value: T) -> list[T]:
        values = self.gather(value)
        if self.rank:
            return list(self._board.receive(0, "values"))
        for rank in self._others:
            self._board.send(rank, "values", values)
        return values

    def collect(self, items: Iterable[T]) -> Iterator[T]:
        if self.rank:
            self._hand_in(items)
            return
        sources = [iter(items), *map(self._handed_in, self._others)]
        while sources:
            for source in list(sources):
                try:
                    yield next(source)
                except StopIteration:
                    sources.remove(source)

    def _hand_in(self, items: Iterable[Any]) -> None:
        """Runs ahead of worker 0 by two receipts at most, which bounds the memory there."""
        sent = asked = 0
        for item in items:
            if wants_receipt := sent >= _BYTES_PER_RECEIPT:
                if asked:
                    self._board.receive(0, "receipt")
                sent, asked = 0, True
            sent += self._board.send(0, "item", (item, wants_receipt))
        self._board.send(0, "item")
        if asked:
            self._board.receive(0, "receipt")

    def _handed_in(self, rank: int) -> Iterator[Any]:
        while message := self._board.receive(rank, "item"):
            item, wants_receipt = message
            if wants_receipt:
                self._board.send(rank, "receipt")
            yield item

    def advance(self) -> None:
        self._board.advance()

    def waiting(self) -> AbstractContextManager[None]:
        return self._board.waiting()

    def finish(self) -> None:
        self._board.close()


@contextmanager
def joined(placement: Placement, config: Config) -> Iterator[Workers]:
    """An error in one worker ends all of them, and worker 0 reports it."""
    if placement.count == 1:
        yield Workers()
        return
    if not (timeout := config.get("worker_timeout", float, _DEFAULT_TIMEOUT)) > 0:
        raise UserError(
            f"This is a number of seconds above 0, unlike {timeout}.", place=Place.setting("worker_timeout")
        )
    board = Switchboard(placement.rank, timeout)
    try:
        for rank, link in meet(placement, timeout):
            board.connect(rank, link)
        yield _Connected(placement, board)
        board.close()
    except Exception as error:
        known = isinstance(error, UserError)
        cause = format_error(error, config.files) if isinstance(error, UserError) else traceback.format_exc()
        if verdict := board.abort(cause, is_certain=known):
            raise JobFailed(verdict) from None
        raise
