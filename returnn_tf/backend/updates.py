"""What a step does to the variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tensorflow as tf

from returnn_tf.backend.model import Model
from returnn_tf.backend.runner import Finish, Tensors
from returnn_tf.engine.optimizers import Adam, UpdateRule


def assigning(model: Model) -> Finish:
    """Stores the results under the keys ("assign", NAME)."""

    def finish(results: Tensors, _: Mapping[str, tf.Tensor]) -> Tensors:
        for key in [key for key in results if isinstance(key, tuple) and key[0] == "assign"]:
            model.variables[key[1]].assign(results.pop(key))
        return results

    return finish


class Updater:
    """Minimises the result "objective"."""

    def __init__(self, model: Model, trainable: Sequence[str], rule: UpdateRule) -> None:
        self.model, self.trainable, self.rule = model, trainable, rule
        self.learning_rate, self.updates = tf.Variable(0.0), tf.Variable(0.0)
        slots = 2 * isinstance(rule.optimizer, Adam)
        self.slots = {
            name: [tf.Variable(tf.zeros_like(model.variables[name])) for _ in range(slots)] for name in trainable
        }

    def __call__(self, results: Tensors, read: Mapping[str, tf.Tensor]) -> Tensors:
        names = [name for name in self.trainable if name in read]
        found = zip(names, tf.gradients(results["objective"], [read[name] for name in names]), strict=True)
        gradients = {name: tf.convert_to_tensor(gradient) for name, gradient in found if gradient is not None}
        if self.rule.clip_global_norm:
            clipped, _ = tf.clip_by_global_norm(list(gradients.values()), self.rule.clip_global_norm)
            gradients = dict(zip(gradients, clipped, strict=True))
        # A variable that is still being read would have to be copied.
        with tf.control_dependencies([*gradients.values(), *results.values()]):
            count = self.updates.assign_add(1.0)
            for name, gradient in gradients.items():
                self._apply(name, gradient, count)
            self.model.global_step.assign_add(1)
            return assigning(self.model)(results, read)

    def _apply(self, name: str, gradient: tf.Tensor, count: tf.Tensor) -> None:
        variable, optimizer, rate = self.model.variables[name].handle, self.rule.optimizer, self.learning_rate
        if not isinstance(optimizer, Adam):
            tf.raw_ops.ResourceApplyGradientDescent(var=variable, alpha=rate, delta=gradient)
            return
        m, v = (slot.handle for slot in self.slots[name])
        betas = {"beta1": optimizer.beta1, "beta2": optimizer.beta2}
        powers = {f"{key}_power": tf.pow(beta, count) for key, beta in betas.items()}
        tf.raw_ops.ResourceApplyAdam(
            var=variable, m=m, v=v, lr=rate, epsilon=optimizer.epsilon, grad=gradient, **betas, **powers
        )
