"""What `returnn.tf.horovod.get_ctx` gives to configs."""

from __future__ import annotations

from typing import Any

from returnn_tf.cluster.placement import find_placement


class HorovodContext:
    def __init__(self, config: Any = None) -> None:
        self._placement = find_placement()

    def rank(self) -> int:
        return self._placement.rank

    def size(self) -> int:
        return self._placement.count

    def local_rank(self) -> int:
        return self._placement.local_rank

    def local_size(self) -> int:
        return self._placement.local_count
