"""Where the values of parameters come from: initializers, a checkpoint, `preload_from_files`, or an earlier stage."""

from __future__ import annotations

import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from returnn_tf.config import Config
from returnn_tf.engine import checkpoints
from returnn_tf.errors import Place, UserError, blame, closest
from returnn_tf.graph.primitives.sources import GLOBAL_STEP
from returnn_tf.log import log
from returnn_tf.network import Network
from returnn_tf.network.initializers import needs_only_numpy
from returnn_tf.network.record import ParameterInfo
from returnn_tf.options import from_options
from returnn_tf.tensor import Dim

Parameters = Mapping[str, ParameterInfo]
Values = dict[str, np.ndarray]
Stored = Mapping[str, np.ndarray]  # a checkpoint, or the parameters in a state file

_DRAWING_THREADS = min(max((os.cpu_count() or 1) - 1, 1), 4)  # one core is left to start TensorFlow


def random_seed(config: Config) -> int:
    return int(config.get("random_seed", int, 42))


def parameters_of(networks: Sequence[Network]) -> dict[str, ParameterInfo]:
    return {name: info for network in reversed(networks) for name, info in network.parameters.items()}


def in_checkpoint(values: Values, parameters: Parameters) -> Values:
    return {name: x for name, x in values.items() if name == GLOBAL_STEP or parameters[name].saved}


def not_restored(values: Values, parameters: Parameters) -> Values:
    """Those that loading the checkpoint would not bring back."""
    return {name: values[name] for name, info in parameters.items() if info.restore == "never" or not info.saved}


def initial_value(info: ParameterInfo, seed: int) -> np.ndarray:
    """The draw follows from the seed and the parameter's name, so that no other layer changes it."""
    rng = np.random.default_rng([seed % 2**64, zlib.crc32(info.name.encode())])
    with blame(info.place):
        return np.require(info.initializer(info.shape, rng), info.value.dtype, ["W", "O"])


def _stored_name(name: str, stored: Stored) -> str | None:
    """Older releases of RETURNN stored a layer "a-b" under that name, and not as "a__b"."""
    if name in stored:
        return name
    return next((other for other in stored if re.sub(r"[^\w./]", "__", other) == name), None)


def stored_value(info: ParameterInfo, stored: Stored, source: object, name: str | None = None) -> np.ndarray:
    name = name or info.name
    if (found := _stored_name(name, stored)) is None:
        hint = f" It has {similar}." if (similar := closest(name, stored)) else ""
        raise UserError(f"The checkpoint {source} has no parameter {name}.{hint}", place=info.place)
    value = stored[found]
    if value.shape != info.shape:
        message = f"The parameter {info.name} has the shape {info.shape}, but {value.shape} in {source}."
        raise UserError(message, place=info.place)
    return value.astype(info.value.dtype, copy=False)


@dataclass(frozen=True, kw_only=True)
class Preload:
    """An entry of `preload_from_files`."""

    filename: str | Path
    prefix: str = ""
    init_for_train: bool = False
    ignore_missing: bool = False
    ignore_params: Sequence[str] = ()
    ignore_params_prefixes: Sequence[str] = ()
    var_name_mapping: Mapping[str, str] = field(default_factory=dict)

    unsupported = ("custom_missing_load_func",)

    def names_in_file(self, names: Iterable[str]) -> dict[str, str]:
        """For each parameter that it is to supply."""
        found = {name: name.replace(self.prefix, "") for name in names if self.prefix in name}
        if self.prefix and not found:
            raise UserError(f"No parameter has the prefix {self.prefix!r}.", option="prefix")
        return {
            name: self.var_name_mapping.get(name, self.var_name_mapping.get(short, short))
            for name, short in found.items()
            if not (self._ignores(name) or self._ignores(short))
        }

    def _ignores(self, name: str) -> bool:
        return name in self.ignore_params or name.startswith(tuple(self.ignore_params_prefixes))


class Loader:
    """Checks its settings at once, and reads files only when TensorFlow has started."""

    def __init__(self, config: Config, parameters: Parameters, *, init_for_train: bool | None) -> None:
        """`init_for_train` picks the entries of preload_from_files. None picks none."""
        self._parameters, self._seed = parameters, random_seed(config)
        self._ignore_missing = config.get("load_ignore_missing_vars", bool, False)
        self._preloads: list[tuple[Preload, Path, dict[str, str]]] = []
        for key, given in sorted(config.get("preload_from_files", Mapping[str, Mapping[str, Any]], {}).items()):
            with blame(Place(f"preload_from_files {key!r}", ("preload_from_files", key))):
                preload = from_options(Preload, given)
                if preload.init_for_train == init_for_train:
                    names = preload.names_in_file(parameters)
                    self._preloads.append((preload, checkpoints.find(preload.filename).prefix, names))

    def new_values(self, start_tensorflow: Callable[[], None]) -> Values:
        """With no checkpoint. Drawing and starting TensorFlow each take seconds, so they go on at the same time."""
        if self._preloads or not all(needs_only_numpy(info.initializer) for info in self._parameters.values()):
            start_tensorflow()
            return self.values(None)
        with ThreadPoolExecutor(1) as background:
            drawing = background.submit(self.values, None)
            start_tensorflow()
            return drawing.result()

    def values(self, stored: Stored | None, source: object = None, only: Iterable[str] | None = None) -> Values:
        """Preloaded values win over those in `stored`. Without that, the rest are drawn."""
        needed = {name: self._parameters[name] for name in (self._parameters if only is None else only)}
        values = self._preloaded(needed)
        drawn = []
        for name in needed.keys() - values.keys():
            restore = needed[name].restore
            if restore == "never" or (restore == "if stored" and not _stored_name(name, stored or {})):
                values[name] = initial_value(needed[name], self._seed)
            elif stored is None or (self._ignore_missing and not _stored_name(name, stored)):
                drawn.append(name)
            else:
                values[name] = stored_value(needed[name], stored, source)
        with ThreadPoolExecutor(_DRAWING_THREADS) as pool:  # NumPy draws without the interpreter's lock
            values.update(
                zip(drawn, pool.map(lambda name: initial_value(needed[name], self._seed), drawn), strict=True)
            )
        if drawn and (stored is not None or self._preloads):
            log.info(f"No file supplies {len(drawn)} parameters, such as {min(drawn)}. They start afresh.")
        step = stored[GLOBAL_STEP] if stored is not None and GLOBAL_STEP in stored else 0
        return {name: values[name] for name in needed} | {GLOBAL_STEP: np.asarray(step, np.int64)}

    def _preloaded(self, needed: Parameters) -> Values:
        values: Values = {}
        for preload, prefix, names in self._preloads:
            from returnn_tf.backend.model import CheckpointFile  # which needs TensorFlow

            file, before = CheckpointFile(prefix), len(values)
            for name, in_file in names.items():
                skipped = preload.ignore_missing and not _stored_name(in_file, file)
                if name in needed and name not in values and not skipped:
                    values[name] = stored_value(needed[name], file, prefix, in_file)
            log.info(f"Preloaded {len(values) - before} parameters from {prefix}")
        return values


def carried_over(values: Values, old: Parameters, new: Parameters, seed: int, *, subset: bool) -> Values:
    """The values for a changed net. With `subset`, old values fill the start of each block of a changed shape."""
    carried = {GLOBAL_STEP: values[GLOBAL_STEP]}
    for name, info in new.items():
        if name in old and old[name].shape == info.shape:
            carried[name] = values[name]
            continue
        carried[name] = initial_value(info, seed)
        if subset and name in old and len(old[name].shape) == len(info.shape):
            axes = map(_common_spans, old[name].value.dims, info.value.dims)
            for spans in itertools.product(*axes):
                source, target = zip(*spans, strict=True)
                carried[name][target] = values[name][source]
    return carried


def _common_spans(old: Dim, new: Dim) -> Iterator[tuple[slice, slice]]:
    blocks = [_blocks(old), _blocks(new)]
    if min(map(len, blocks)) == 1:
        blocks = [[int(old)], [int(new)]]
    source = target = 0
    for old_size, new_size in zip(*blocks, strict=False):
        size = min(old_size, new_size)
        yield slice(source, source + size), slice(target, target + size)
        source, target = source + old_size, target + new_size


def _blocks(dim: Dim) -> list[int]:
    """The sizes of the gates, or of the sources that were joined."""
    return [size for part in dim.parts for size in _blocks(part)] or [int(dim)]
