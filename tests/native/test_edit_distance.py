import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from native import references
from native.references import quick

from returnn_tf.native.edit_distance import edit_distance

pytestmark = pytest.mark.parametrize("native", [True, False])


def padded(words):
    labels = np.full((len(words), max(map(len, words), default=0)), ord("a"), np.int32)
    for row, word in zip(labels, words, strict=True):
        row[: len(word)] = list(word.encode())
    return tf.constant(labels), tf.constant([len(word) for word in words], tf.int32)


def distances(pairs, native):
    result = edit_distance(*padded([a for a, _ in pairs]), *padded([b for _, b in pairs]), native=native)
    assert result.dtype == tf.int32
    return result.numpy().tolist()


def test_examples(native):
    pairs = [("kitten", "sitting"), ("", "abc"), ("ab", ""), ("ab", "ba"), ("same", "same"), ("", "")]
    assert distances(pairs * 50, native) == [3, 3, 2, 2, 0, 0] * 50


@quick
@given(pairs=st.lists(st.tuples(st.text("abc", max_size=8), st.text("abc", max_size=8)), max_size=5))
def test_matches_the_definition(native, pairs):
    assert distances(pairs, native) == [references.edit_distance(a, b) for a, b in pairs]


@pytest.mark.parametrize("count", [-1, 3])
def test_length_outside_the_padding(native, count):
    with pytest.raises(tf.errors.InvalidArgumentError, match="b_counts must lie between 0 and the padded length"):
        edit_distance(*padded(["abc"]), padded(["ab"])[0], tf.constant([count]), native=native)
