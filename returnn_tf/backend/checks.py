"""Checks that run with the graph, and the way from their failure back to a message."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from traceback import FrameSummary

import tensorflow as tf

from returnn_tf.backend.tensor import Named
from returnn_tf.errors import Place, UserError, users_frames
from returnn_tf.tensor import BATCH

_FAILURE = re.compile(r"\[check failed: (.*?)\] \[(-?\d+)\] \[(-?\d+)\] \[(-?\d+)\]")
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_config_code: dict[str, Place] = {}  # by the name scope of its ops


@contextmanager
def ops_of_config_code(place: Place) -> Iterator[None]:
    """The failure of an op that is made in this block is blamed on that place."""
    scope = f"config_code_{zlib.crc32(repr(place).encode()):08x}"
    _config_code[scope] = place
    with tf.name_scope(scope):
        yield


def require(message: str, a: Named, b: Named) -> tf.Operation:
    """Fails unless a equals b. Both have one layout, with the batch axis first."""
    # A last element that differs keeps the search for the first difference defined, even in an empty batch.
    flat_a, flat_b = (tf.concat([tf.reshape(x.tensor, [-1]), [end]], 0) for x, end in ((a, 0), (b, 1)))
    first = tf.cast(tf.where(tf.not_equal(flat_a, flat_b))[0, 0], tf.int32)
    count = tf.size(a.tensor)
    row = first * a.size(BATCH) // tf.maximum(count, 1) if BATCH in a.dims else tf.constant(0)
    details = [tf.constant(f"check failed: {message}"), row, flat_a[first], flat_b[first]]
    return tf.raw_ops.Assert(condition=tf.equal(first, count), data=details)


@contextmanager
def explained_failures(tags: Sequence[str]) -> Iterator[None]:
    """Turns the failure of a run on the batch with these tags into one message."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise UserError(f"Out of memory on a batch of {len(tags)} sequences. Lower batch_size or max_seqs.") from None
    except tf.errors.InvalidArgumentError as error:
        if found := _FAILURE.search(error.message):
            message, row, a, b = found.groups()
            stated = message.replace("{}", a, 1).replace("{}", b, 1)
            raise UserError(f"{stated} in the sequence {tags[int(row)]!r}.") from None
        lines = [line.strip() for line in error.message.splitlines() if line.strip() and not line[0].isspace()]
        cause = next((line for line in reversed(lines) if not line.startswith("[[")), "")
        message = f"TensorFlow refused the batch that starts with the sequence {tags[0]!r}: {cause}"
        place = next((place for scope, place in _config_code.items() if scope in error.message), None)
        frames = [FrameSummary(file, int(line), "") for file, line in _FRAME.findall(error.message) if place]
        raise UserError("\n".join([*users_frames(frames), message]), place=place) from None
