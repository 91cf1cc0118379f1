"""The files of a model in training: its checkpoints, and the state beside and between them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from returnn_tf.engine import checkpoints
from returnn_tf.engine.checkpoints import Checkpoint
from returnn_tf.engine.parameters import Parameters, Values, in_checkpoint, not_restored
from returnn_tf.engine.state import State, read_state, state_file_of, write_state
from returnn_tf.files import DamagedFile, remove
from returnn_tf.log import log

# The one before the newest keeps its state too, in case the newest gets damaged.
_CHECKPOINTS_WITH_STATE = 2


class Storage:
    """All workers read these files, and one writes them."""

    def __init__(self, model: str, *, writes: bool = True) -> None:
        self.model, self.snapshot_file, self._writes = model, state_file_of(model), writes
        self.last_checkpoint = 0

    def snapshot_after(self, checkpoint: Checkpoint | None) -> State | None:
        """Training goes on from this checkpoint, or from none. A snapshot counts only if it followed the same one."""
        self.last_checkpoint = checkpoint.epoch if checkpoint else 0
        state = _read_if_sound(self.snapshot_file)
        return state if state and state.follows == self.last_checkpoint else None

    def state_beside(self, checkpoint: Checkpoint) -> State | None:
        return _read_if_sound(state_file_of(checkpoint.prefix))

    def save_snapshot(self, state: State) -> None:
        if self._writes:
            write_state(self.snapshot_file, replace(state, follows=self.last_checkpoint))

    def save_initial(self, values: Values, parameters: Parameters) -> None:
        from returnn_tf.backend.model import write_checkpoint

        if self._writes:
            write_checkpoint(checkpoints.of_epoch(self.model, 0, False).prefix, in_checkpoint(values, parameters))

    def save_checkpoint(self, state: State, parameters: Parameters, *, pretraining: bool) -> None:
        """The checkpoint's .index file makes both count, and so comes last."""
        from returnn_tf.backend.model import write_checkpoint

        self.last_checkpoint = state.epoch
        if not self._writes:
            return
        prefix = checkpoints.of_epoch(self.model, state.epoch, pretraining).prefix
        beside = replace(state, follows=state.epoch, parameters=not_restored(state.parameters, parameters))
        write_state(state_file_of(prefix), beside)
        write_checkpoint(prefix, in_checkpoint(state.parameters, parameters))
        saved = [older for older in checkpoints.saved_checkpoints(self.model) if older.epoch <= state.epoch]
        remove(self.snapshot_file, *(state_file_of(older.prefix) for older in saved[:-_CHECKPOINTS_WITH_STATE]))


def _read_if_sound(file: Path) -> State | None:
    try:
        return read_state(file) if file.exists() else None
    except DamagedFile as error:
        log.warning(f"Warning: {error} It is passed over.")
        return None
