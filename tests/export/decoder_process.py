"""Makes RASR's session calls: python decoder_process.py JOBS.json RESULTS.json

It imports nothing of ours, and runs under every TensorFlow from 1.15 on.
"""

import json
import sys

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

v1 = tf.compat.v1
STATE = "_RETURNN_state_vars"


class Model:
    def __init__(self, meta_file, checkpoint):
        with open(meta_file, "rb") as file:
            self.meta = v1.MetaGraphDef.FromString(file.read())
        with tf.Graph().as_default():
            tf.import_graph_def(self.meta.graph_def, name="")
            self.session = v1.Session()
        definitions = map(VariableDef.FromString, self.meta.collection_def["variables"].bytes_list.value)
        self.variables = {each.variable_name: each for each in definitions}
        self.session.run([each.initializer_name for each in self.variables.values()])
        saver = self.meta.saver_def
        self.session.run(saver.restore_op_name, {saver.filename_tensor_name: checkpoint})

    def nodes(self, collection):
        return list(self.meta.collection_def[collection].node_list.value)

    def read(self, collection):
        return self.session.run([self.variables[name].snapshot_name for name in self.nodes(collection)])

    def write(self, collection, values=()):
        """Without values, this runs the initializers as they are."""
        variables = [self.variables[name] for name in self.nodes(collection)]
        feeds = {variables[i].initial_value_name: value for i, value in enumerate(values)}
        self.session.run([each.initializer_name for each in variables], feeds)


def feeds_of(sequences, key="data"):
    longest, name = max(map(len, sequences)), f"extern_data/placeholders/{key}/{key}"
    arrays = [np.array(each) for each in sequences]
    padded = [np.pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1), constant_values=3) for x in arrays]
    return {f"{name}:0": padded, f"{name}_dim0_size:0": [len(each) for each in sequences]}


def forward(model, sequences, fetches):
    return model.session.run(fetches, feeds_of(sequences))


def in_pieces(model, calls, output, lengths_input=None):
    """The language model. Each call has a piece of words for each row, and a history's state is kept by its row."""
    states, outputs = {}, []
    empty = [np.zeros_like(x[0]) for x in model.read(STATE)]
    for pieces in calls:
        before = [states.get(row, empty) for row in range(len(pieces))]
        feeds = feeds_of(pieces, "delayed")
        if lengths_input:
            lengths = feeds[lengths_input] = [state[0].shape[1] for state in before]
            before = [[np.pad(x, [(0, 0), (max(lengths) - x.shape[1], 0), (0, 0)]) for x in state] for state in before]
        model.write(STATE, [np.array([state[i] for state in before]) for i in range(len(empty))])
        outputs.append(model.session.run([output, *model.nodes("update_ops")], feeds)[0])
        after, longest = model.read(STATE), max(map(len, pieces))
        for row, piece in enumerate(pieces):
            if lengths_input:
                new = [x[row, :, -longest:][:, : len(piece)] for x in after]
                states[row] = [np.concatenate([old, new[i]], 1) for i, old in enumerate(states.get(row, empty))]
            else:
                states[row] = [x[row] for x in after]
    return outputs


def steps(model, sequences, labels, scorer):
    """Two hypotheses for each sequence, which change places at every step. `labels` is [step, input, hypothesis]."""
    model.session.run(model.nodes("encode_ops"), feeds_of(sequences))
    state, scores = [np.repeat(x, 2, axis=0) for x in model.read(STATE)], []
    for step, previous in enumerate(labels):
        order = np.arange(2 * len(sequences)) ^ (step % 2)
        if scorer != "attention" and step:
            model.write("global_vars", [step])
        for _ in range(2):  # as if the step took two batches
            model.write("decoder_input_vars", np.array(previous)[:, order])
            model.write(STATE, [] if scorer == "ffnn" else [x[order] for x in state])
            model.session.run(model.nodes("update_ops"))
            model.session.run(model.nodes("decode_ops") + model.nodes("post_update_ops"))
        scores.append([x[order] for x in model.read("decoder_output_vars")])
        state = [x[order] for x in model.read(STATE)]
    return scores


def main(jobs_file, results_file):
    with open(jobs_file) as file:
        libraries, jobs = json.load(file)
    is_old = tf.__version__.startswith("1.")
    results = {}
    # Graphs of stock ops run first, while no library is loaded.
    for needs_library in [False] if is_old else [False, True]:
        for library in libraries if needs_library else ():
            tf.load_op_library(library)
        for name, job in jobs.items():
            if job["needs_library"] == needs_library:
                results[name] = globals()[job["run"]](Model(job["graph"], job["checkpoint"]), **job["arguments"])
    assert not [name for name in sys.modules if name.startswith("returnn")]
    with open(results_file, "w") as file:
        json.dump(results, file, default=lambda array: array.tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
