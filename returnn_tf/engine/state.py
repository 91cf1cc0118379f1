"""State files: all that a checkpoint lacks for training to go on as if it had never stopped."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from returnn_tf.engine.score_file import History, format_history, parse_history
from returnn_tf.errors import UserError
from returnn_tf.files import DamagedFile, atomic_path

FORMAT = 1
_GROUPS = ("parameters", "optimizer", "kept")
_REPLICA = "@replica"

Arrays = dict[str, np.ndarray]


@dataclass
class State:
    """Random draws need no entry: they follow from random_seed, the epoch and the batch's number."""

    epoch: int
    batches: int | None = None  # how many of the epoch are done. None: all
    batching: str = ""  # a digest of the settings that say what those batches are
    follows: int = 0  # the epoch of the last checkpoint up to here
    global_step: int = 0
    sums: list[tuple[str, str, float]] = field(default_factory=list)  # of the epoch's scores: kind, layer, sum
    history: History = field(default_factory=dict)
    parameters: Arrays = field(default_factory=dict)  # beside a checkpoint: only those that it does not restore
    optimizer: Arrays = field(default_factory=dict)
    kept: Arrays = field(default_factory=dict)
    other_batches: list[int] = field(default_factory=list)  # `batches` of the workers after the first


def of_replica(arrays: Arrays, replica: int) -> Arrays:
    """The arrays of `optimizer` or `kept` that belong to one replica."""
    split = ((key.partition(_REPLICA), array) for key, array in arrays.items())
    return {name: array for (name, _, owner), array in split if owner == str(replica or "")}


def marked(arrays: Arrays, replica: int) -> Arrays:
    """For `of_replica` to find."""
    return {f"{name}{_REPLICA}{replica}": array for name, array in arrays.items()} if replica else arrays


def state_file_of(prefix: Path | str) -> Path:
    """For a checkpoint's prefix, or for the model's name: the state between two checkpoints."""
    return Path(f"{prefix}.state.npz")


def write_state(file: Path, state: State) -> None:
    header = {key: value for key, value in vars(state).items() if key not in _GROUPS}
    header |= {"format": FORMAT, "history": format_history(state.history)}
    arrays = {f"{group}/{name}": array for group in _GROUPS for name, array in getattr(state, group).items()}
    with atomic_path(file) as scratch:
        # A damaged zip directory can end early without an error. With the header last, that shows.
        np.savez(scratch, **arrays, header=np.frombuffer(json.dumps(header).encode(), np.uint8))


def read_state(file: Path) -> State:
    try:
        with file.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if (version := header.pop("format")) > FORMAT:
                raise UserError(
                    f"{file} has the format {version}, and this release knows those up to {FORMAT}. "
                    "Update, or remove the file to go on from the last checkpoint with a fresh optimizer."
                )
            state = State(**header | {"history": parse_history(header["history"], file)})
            for key in set(archive.files) - {"header"}:
                group, _, name = key.partition("/")
                getattr(state, group)[name] = archive[key].view()  # raises for an entry that is no array
    except (UserError, MemoryError):
        raise
    except Exception as error:  # a damaged zip can raise anything
        raise DamagedFile(f"The state file {file} is damaged ({type(error).__name__}).") from None
    return state
