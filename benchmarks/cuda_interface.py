"""The C interface of native_ops/cuda/lstm.h, in ctypes."""

from __future__ import annotations

import ctypes
from pathlib import Path

PATHS = {"automatic": 0, "persistent": 1, "stepwise": 2}
_DOES_NOT_FIT = 2


class DoesNotFit(RuntimeError):
    pass


class Lstm(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("frames", "batch", "units", "start", "step", "path")),
        *((name, ctypes.c_void_p) for name in ("mask", "w", "y0", "c0", "y", "c", "gates", "workspace", "stream")),
    )


class Interface:
    def __init__(self, library: str | Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.returnn_lstm_workspace_bytes.restype = ctypes.c_size_t
        self._library.returnn_lstm_error.restype = ctypes.c_char_p

    def workspace_bytes(self, lstm: Lstm, is_backward: bool) -> int:
        return int(self._library.returnn_lstm_workspace_bytes(ctypes.byref(lstm), int(is_backward)))

    def call(self, name: str, lstm: Lstm, *addresses: int | None) -> None:
        """`name` is "forward" or "backward"."""
        function = getattr(self._library, f"returnn_lstm_{name}")
        if status := function(ctypes.byref(lstm), *map(ctypes.c_void_p, addresses)):
            raise (DoesNotFit if status == _DOES_NOT_FIT else RuntimeError)(self._library.returnn_lstm_error().decode())
