"""Finds the ops of a graph that no GPU can run. TensorFlow would move them to the host without a word."""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.kernels import get_all_registered_kernels

from returnn_tf.log import log

# The texts of messages, and the seed of random draws, which is needed on the host.
_HARMLESS = {"Const", "Min of int64"}


def host_only_ops(graph: tf.Graph) -> set[str]:
    """Such as "Pad of int64", whoever defines them. It looks into loops and branches too."""
    kernels = defaultdict(list)
    for kernel in get_all_registered_kernels().kernel:
        kernels[kernel.op].append(kernel)
    definition, found = graph.as_graph_def(), set()
    for nodes in (definition.node, *(function.node_def for function in definition.library.function)):
        for node in nodes:
            devices = {kernel.device_type for kernel in kernels[node.op] if _takes_types(kernel, node)}
            if "CPU" in devices and not devices & {"GPU", "DEFAULT"}:
                dtype = _type(node, "T")
                found.add(f"{node.op} of {tf.as_dtype(dtype).name}" if dtype else node.op)
    return found - _HARMLESS


def warn_of_host_ops(graph: tf.Graph) -> None:
    if tf.config.get_visible_devices("GPU"):
        for op in sorted(host_only_ops(graph)):
            _warn_once(op)


@functools.cache
def _warn_once(op: str) -> None:
    log.warning(f"Warning: The op {op} has no GPU kernel, so its inputs are copied to the host in every batch.")


def _type(node: Any, attribute: str) -> int:
    """0 if the node has no such type."""
    return node.attr[attribute].type if attribute in node.attr else 0


def _takes_types(kernel: Any, node: Any) -> bool:
    return all(_type(node, rule.name) in (0, *rule.allowed_values.list.type) for rule in kernel.constraint)
