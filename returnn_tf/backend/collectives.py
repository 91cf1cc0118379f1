"""Sums over all replicas. Each replica owns plain variables, and the strategy only carries one flat buffer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from returnn_tf.backend.model import Model
from returnn_tf.backend.randomness import seeded_draws
from returnn_tf.backend.runner import Finish, Tensors
from returnn_tf.backend.updates import Updater, assigning


class FlatSum:
    """A buffer on each of this worker's devices. `put` and `take` are for the graph of the model in that place."""

    def __init__(self, strategy: tf.distribute.Strategy, models: Sequence[Model]) -> None:
        self._strategy, self._models = strategy, models
        self._dtype = tf.float64 if any(x.dtype == tf.float64 for x in models[0].variables.values()) else tf.float32
        self._buffers: list[tf.Variable] = []
        for model in models:
            with tf.device(model.device):
                self._buffers.append(tf.Variable(tf.zeros([0], self._dtype), shape=[None], trainable=False))
        self._layout: dict[Hashable, tf.Variable] = {}
        self._all_reduce = tf.function(self._trace_all_reduce, autograph=False)

    @property
    def _sizes(self) -> list[int]:
        return [x.shape.num_elements() for x in self._layout.values()]

    def put(self, place: int, tensors: Mapping[tuple[str, str], tf.Tensor]) -> None:
        """A key is a kind of tensor, and the name of the variable whose shape it has."""
        self._layout = {key: self._models[place].variables[key[1]] for key in sorted(tensors)}
        flat = [tf.reshape(tf.cast(tensors[key], self._dtype), [-1]) for key in sorted(tensors)]
        self._buffers[place].assign(tf.concat([*flat, [0]], 0), read_value=False)  # never empty

    def take(self, place: int) -> dict[Any, tf.Tensor]:
        parts = zip(self._layout.items(), tf.split(self._buffers[place], [*self._sizes, 1]), strict=False)
        return {key: tf.cast(tf.reshape(part, like.shape), like.dtype) for (key, like), part in parts}

    def add_up(self, filled: int) -> None:
        """Only the first so many devices have put something."""
        for model, buffer in list(zip(self._models, self._buffers, strict=True))[filled:]:
            with tf.device(model.device):
                buffer.assign(tf.zeros([sum(self._sizes) + 1], self._dtype), read_value=False)
        self._all_reduce()

    def _trace_all_reduce(self) -> None:
        strategy, buffers = self._strategy, iter(self._buffers)

        def summed(x: tf.Tensor) -> tf.Tensor:
            return tf.distribute.get_replica_context().all_reduce("sum", tf.ensure_shape(x, [sum(self._sizes) + 1]))

        def read(_: object) -> tf.Tensor:
            buffer = next(buffers)
            with tf.device(buffer.device):
                return buffer.read_value()

        sums = strategy.run(summed, [strategy.experimental_distribute_values_from_function(read)])
        for buffer, total in zip(self._buffers, strategy.experimental_local_results(sums), strict=True):
            with tf.device(buffer.device):
                buffer.assign(total, read_value=False)


def _on_each(models: Sequence[Model], function: Callable[..., None]) -> Callable[..., None]:
    """One `tf.function` that calls `function(place, ...)` on each device."""

    def run(*arguments: tf.Tensor) -> None:
        for place, model in enumerate(models):
            with tf.device(model.device):
                function(place, *arguments)

    traced = tf.function(run, autograph=False)
    return lambda *numbers: traced(*(tf.constant(number, tf.int64) for number in numbers))


class GradientSum:
    """The objective is the results ("term", 0), ("term", 1), ... times a replica's `weights`.

    What the network assigns, such as the statistics of batch norm, is averaged in the same buffer.
    """

    def __init__(
        self, strategy: tf.distribute.Strategy, models: Sequence[Model], updaters: Sequence[Updater], terms: int
    ) -> None:
        self._models, self._updaters, self._sum = models, updaters, FlatSum(strategy, models)
        self.weights: list[tf.Variable] = []
        for model in models:
            with tf.device(model.device):
                self.weights.append(tf.Variable(tf.ones([terms]), trainable=False))
        self.add_up = self._sum.add_up
        self.update = _on_each(models, self._update)

    def finish(self, place: int) -> Finish:
        """Leaves the replica's part of the sum in its buffer."""

        def put(results: Tensors, read: Mapping[str, tf.Tensor]) -> Tensors:
            weights, updater = tf.unstack(self.weights[place]), self._updaters[place]
            objective = tf.add_n([x * tf.cast(results.pop(("term", i)), tf.float32) for i, x in enumerate(weights)])
            shared = {("gradient", name): x for name, x in updater.gradients(objective, read).items()}
            for name, variable in self._models[place].variables.items():
                if ("assign", name) in results and variable.dtype.is_floating:
                    shared["assign", name] = results.pop(("assign", name))
            with tf.control_dependencies(updater.checks(objective)):
                self._sum.put(place, shared)
                return assigning(self._models[place])(results, read)

        return put

    def _update(self, place: int, contributors: tf.Tensor, seed: tf.Tensor) -> None:
        """The seed is the same on all replicas, or gradient noise would part their weights."""
        sums, model = self._sum.take(place), self._models[place]
        with seeded_draws(seed + model.global_step.read_value()):
            self._updaters[place].apply({name: x for (kind, name), x in sums.items() if kind == "gradient"})
        for (kind, name), total in sums.items():
            if kind == "assign":
                model.variables[name].assign(total / tf.cast(contributors, total.dtype))


class ParameterMean:
    """Of the named variables that hold floats."""

    def __init__(self, strategy: tf.distribute.Strategy, models: Sequence[Model], names: Collection[str]) -> None:
        self._models, self._sum = models, FlatSum(strategy, models)
        self._names = [name for name in names if models[0].variables[name].dtype.is_floating]
        self._put_all, self._take_all = _on_each(models, self._put), _on_each(models, self._take)

    def __call__(self, own: int, contributors: int, global_step: int) -> None:
        """All replicas get the mean of the `contributors`, among which are this worker's first `own`."""
        self._put_all()
        self._sum.add_up(own)
        self._take_all(contributors, global_step)

    def _put(self, place: int) -> None:
        variables = self._models[place].variables
        self._sum.put(place, {("value", name): variables[name].read_value() for name in self._names})

    def _take(self, place: int, contributors: tf.Tensor, global_step: tf.Tensor) -> None:
        model = self._models[place]
        for (_, name), total in self._sum.take(place).items():
            model.variables[name].assign(total / tf.cast(contributors, total.dtype))
        model.global_step.assign(global_step)
