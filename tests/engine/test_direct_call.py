import numpy as np
import pytest
import tensorflow as tf

from returnn_tf.backend.calls import direct_call


def traced(function):
    return direct_call(tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None])))


def test_it_reads_and_changes_the_variables_of_the_moment():
    total, scale = tf.Variable(0.0), tf.constant(2.0)
    call = traced(lambda x: [scale * x, total.assign_add(tf.reduce_sum(x))])
    call(tf.constant([1.0, 2.0]))
    total.assign_add(10)
    doubled, found = call(tf.constant([4.0]))
    np.testing.assert_array_equal(doubled, [8])
    assert found == total == 17


def test_a_function_without_results_still_runs():
    total = tf.Variable(0.0)

    def add(x):
        total.assign_add(x[0])
        return []

    assert traced(add)(tf.constant([3.0])) == []
    assert total == 3


def test_a_failure_tells_where_its_op_was_made():
    def third(x):
        return [tf.gather(x, [2])]

    with pytest.raises(tf.errors.InvalidArgumentError, match=r'test_direct_call.py", line \d+, in third'):
        traced(third)(tf.constant([1.0]))
