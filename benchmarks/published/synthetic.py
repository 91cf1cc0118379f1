"""Points an executed config at synthetic data, in place of its authors' files. It imports nothing of ours."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Options = dict[str, Any]

LENGTHS = {"dense": 24, "sparse": 24}
# Settings that name the authors' files or devices, or that would drop or cut the sequences.
_DROPPED = """train dev eval eval_datasets search_data forward_data load load_epoch epoch start_epoch start_batch
    preload_from_files import_model_train_epoch1 learning_rate_file log chunking min_chunk_size max_seq_length
    min_seq_length context_window use_horovod tf_session_opts tf_log_memory_usage cleanup_old_models need_data
    get_network pretrain"""


def layers_in(network: Mapping[str, Any]) -> Iterator[Options]:
    """The dict of each layer, at any depth."""
    for value in network.values():
        if isinstance(value, dict):
            if "class" in value:
                yield value
            yield from layers_in(value)


def drop_authors_files(network: Mapping[str, Any]) -> None:
    for number, layer in enumerate(layers_in(network)):
        layer.pop("load_on_init", None)
        if layer["class"] == "hdf_dump":
            layer["filename"] = f"dump{number}.hdf"


def late_epoch(scope: Options) -> int:
    """The last but one, as some configs have no network for their last."""
    return max((scope.get("num_epochs") or 100) - 1, 1)


def train_one_batch(scope: Options, lengths: Mapping[str, int] = LENGTHS) -> None:
    """Makes the config train its final network on one sequence, and save nothing.

    `lengths` has a length by the key of a stream, or else under "dense" and "sparse".
    """
    network = scope["get_network"](epoch=late_epoch(scope)) if scope.get("get_network") else scope["network"]
    drop_authors_files(network)
    for key in [*_DROPPED.split(), *(key for key in scope if key.startswith("pretrain_") and not callable(scope[key]))]:
        scope.pop(key, None)
    streams = _streams(scope)
    row = {key: _sequence(key, stream, lengths) for key, stream in streams.items()}
    dims = {key: (stream["dim"], len(stream["shape"])) for key, stream in streams.items()}
    scope.update(
        network={name: layer for name, layer in network.items() if not name.startswith("#")},
        train={"class": "StaticDataset", "data": [row], "output_dim": dims},
        use_tensorflow=True,
        device="cpu",
        log_verbosity=3,
        tf_log_dir=None,
        model=None,
        num_epochs=1,
        batching="default",
        batch_size=10**6,
        learning_rate_control="constant",
        learning_rate_control_error_measure=None,
    )


def _streams(scope: Options) -> Options:
    declared = scope.get("extern_data") or scope["num_outputs"]
    if not isinstance(declared, dict):
        declared = {scope.get("target", "classes"): declared}
    streams = {key: _described(spec) for key, spec in declared.items()}
    source = scope.get("default_input", "data")
    if source not in streams and scope.get("num_inputs"):
        streams[source] = _described((scope["num_inputs"], 1 if scope.get("sparse_input") else 2))
    for spec in declared.values():
        if isinstance(spec, dict):
            spec.pop("vocab", None)
    return streams


def _described(spec: Any) -> Options:
    """A stream's dim, shape (without batch), sparse and dtype, from any of the ways to declare it."""
    if not isinstance(spec, dict):
        dim, rank = (spec, 1) if isinstance(spec, int) else spec
        spec = {"dim": dim, "sparse": rank == 1}
    sparse = spec.get("sparse", False)
    shape = spec["shape"] if "shape" in spec else (None,) if sparse else (None, spec["dim"])
    dtype = spec.get("dtype", "int32" if sparse else "float32")
    dim = spec.get("dim") or (shape[-1] if shape else None) or 2  # labels with no declared range are 0 or 1
    return {"dim": dim, "shape": shape, "sparse": sparse, "dtype": dtype}


def _sequence(key: str, stream: Options, lengths: Mapping[str, int]) -> np.ndarray:
    rng = np.random.RandomState(zlib.crc32(key.encode()))
    length = lengths.get(key, lengths["sparse" if stream["sparse"] else "dense"])
    shape = [length if size is None else size for size in stream["shape"]]
    # Labels leave out the first and the last class, which often mean "end" and "blank".
    low, high = (1, stream["dim"] - 1) if stream["dim"] > 3 else (0, stream["dim"])
    return np.asarray(
        rng.randint(low, high, shape) if stream["sparse"] else rng.standard_normal(shape), stream["dtype"]
    )
