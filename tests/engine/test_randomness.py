import numpy as np
import tensorflow as tf

from returnn_tf.backend.randomness import draws_of, seeded_draws


def traced(draw):
    @tf.function(autograph=False)
    def function(seed):
        with seeded_draws(seed):
            return draw()

    return lambda seed: tf.nest.map_structure(np.asarray, function(tf.constant(seed, tf.int64)))


def test_every_kind_of_draw_follows_from_the_seed_and_keeps_its_distribution():
    n = 4000
    draw = traced(
        lambda: [
            tf.random.uniform([n], 2, 4),
            tf.random.uniform([n], 2, 5, tf.int32),
            tf.random.normal([n], 3),
            tf.random.truncated_normal([n], 3),
            tf.random.categorical(tf.math.log([[0, 0, 0.5, 0, 0.5]]), n),
            tf.random.shuffle(tf.linspace(0.0, 6.0, n)),
            tf.random.gamma([n], [3.0, 3.0]),
            tf.random.poisson([n], 3.0),
            tf.nn.dropout(tf.fill([n], 3.0), 0.1),
        ]
    )
    for first, again, other in zip(draw(1), draw(1), draw(2), strict=True):
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)
        assert abs(first.mean() - 3) < 0.1


def test_each_step_of_nested_loops_draws_anew():
    def inner(_):
        return tf.map_fn(lambda i: tf.cond(i >= 0, lambda: tf.random.uniform([]), lambda: 0.0), tf.range(3.0))

    draw = traced(lambda: tf.map_fn(inner, tf.range(3.0)))
    assert len(np.unique(draw(1))) == 9
    assert np.array_equal(draw(1), draw(1))


def test_a_layer_draws_the_same_whatever_others_draw():
    def of(*owners):
        found = {}
        for owner in owners:
            with draws_of(owner):
                found[owner] = tf.random.uniform([4])
        return found

    alone, both = traced(lambda: of("b"))(1), traced(lambda: of("a", "b"))(1)
    assert np.array_equal(alone["b"], both["b"])
    assert not np.array_equal(both["a"], both["b"])


def test_tensorflow_is_left_as_it_was():
    traced(lambda: tf.random.uniform([]))(1)
    plain = tf.function(lambda: tf.random.uniform([4]), autograph=False)
    assert not np.array_equal(plain(), plain())
