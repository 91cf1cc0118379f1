"""A connection between two workers, which carries plain values and NumPy arrays."""

from __future__ import annotations

import contextlib
import io
import pickle
import socket
import struct
import threading
from collections.abc import Iterator
from typing import Any

_SIZE = struct.Struct("<Q")
_ARRAY_PARTS = {"dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}
_SIGNS_OF_THE_END = (OSError, EOFError, struct.error, pickle.UnpicklingError)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"a message asks to load {module}.{name}")
        return super().find_class(module, name)


class Link:
    def __init__(self, connection: socket.socket, host: str) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._sending, self.host = connection, threading.Lock(), host

    def send(self, topic: str, value: Any = None) -> int:
        """Returns the size in bytes. That the other end is gone shows in `messages`, not here."""
        content = pickle.dumps((topic, value), protocol=5)
        with self._sending, contextlib.suppress(OSError):
            self._connection.sendall(_SIZE.pack(len(content)) + content)
        return len(content)

    def messages(self) -> Iterator[tuple[str, Any]]:
        """Until the connection ends."""
        with contextlib.suppress(*_SIGNS_OF_THE_END), self._connection.makefile("rb") as stream:
            while True:
                (size,) = _SIZE.unpack(stream.read(_SIZE.size))
                yield _DataUnpickler(io.BytesIO(stream.read(size))).load()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()
