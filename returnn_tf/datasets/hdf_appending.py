"""Adds the sequences of one HDF file to another."""

from __future__ import annotations

import shutil
from pathlib import Path

import h5py
import numpy as np

from returnn_tf.datasets.hdf_disk import writing_hdf
from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path


def append_hdf(path: Path, more: Path) -> None:
    """Should this fail, both files stay as they were."""
    try:
        with atomic_path(path) as scratch:
            shutil.copyfile(path, scratch)
            with writing_hdf(scratch, is_new=False) as (file, _), h5py.File(more) as new:
                if _layout(file) != _layout(new):
                    raise ValueError(f"it has the entries {_layout(file)}, and the new sequences {_layout(new)}")
                for entry in _layout(new):
                    _extend(file, entry, new[entry])
                file.attrs.update(numSeqs=len(file["seqTags"]), numTimesteps=len(file["inputs"]))
    except (UserError, ValueError) as error:
        raise UserError(f"Cannot extend {path}: {str(error).rstrip('.')}. The new sequences are in {more}.") from None


def _layout(file: h5py.File) -> dict[str, tuple[int, ...]]:
    entries = ["inputs", "seqLengths", "seqTags", *(f"targets/data/{key}" for key in file.get("targets/data", ()))]
    return {entry: file[entry].shape[1:] for entry in entries if entry in file}


def _extend(file: h5py.File, entry: str, more: h5py.Dataset) -> None:
    joined = np.concatenate([file[entry][()], more[()]])
    del file[entry]
    file.create_dataset(entry, data=joined, dtype=more.dtype)
