"""Exporting a network dict for RASR, and looking at the file."""

from pathlib import Path

import tensorflow as tf
from harness import EXTERN_DATA

from returnn_tf.config import Config
from returnn_tf.export.rasr.command import GraphOptions, compile_graph

_LINES = (Path(__file__).parent / "export" / "tensorflow_1_15_ops.txt").read_text().splitlines()[1:]
OLD_OPS = {line.split()[0]: [set(part.split()) for part in line.partition(" ")[2].split("|")] for line in _LINES}


def export(folder, network, extern_data=EXTERN_DATA, settings=(), **flags):
    options = GraphOptions(**{"output_file": folder / "graph.meta", **flags})
    compile_graph(Config({"network": network, "extern_data": extern_data, **dict(settings)}), options)
    return options.output_file


def read_meta(file):
    return tf.compat.v1.MetaGraphDef.FromString(file.read_bytes())


def unknown_to_tensorflow_1(file):
    """The op types, attributes and functions at which TensorFlow 1.15 would refuse the graph."""
    graph = read_meta(file).graph_def
    found = {function.signature.name for function in graph.library.function}
    for node in graph.node:
        if node.op not in OLD_OPS:
            found.add(node.op)
            continue
        (required, optional), given = OLD_OPS[node.op], {name for name in node.attr if not name.startswith("_")}
        found |= {f"{node.op}.{name}" for name in (given - optional) ^ required}
    return found
