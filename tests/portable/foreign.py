"""Uses exports as the manual says, with nothing of returnn_tf: foreign.py JOBS.pkl RESULTS.pkl"""

import functools
import pickle
import sys

import numpy as np

sys.modules["returnn_tf"] = None  # so that importing it fails


@functools.cache
def open_function(path, name=None):
    """Returns the function, and the shape and type of each input."""
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(f"{path}/{name}.onnx" if name else path)
        names = [output.name for output in session.get_outputs()]
        inputs = {x.name: (x.shape, x.type[7:-1].replace("float", "float32")) for x in session.get_inputs()}
        return lambda given: dict(zip(names, session.run(None, {k: given[k] for k in inputs}), strict=True)), inputs
    import tensorflow as tf

    function = tf.saved_model.load(path).signatures[name or "serving_default"]
    inputs = {key: (x.shape, x.dtype.name) for key, x in function.structured_input_signature[1].items()}
    return lambda given: {key: x.numpy() for key, x in function(**{k: given[k] for k in inputs}).items()}, inputs


def whole(path, inputs):
    return open_function(path)[0](inputs)


def chunks(path, data, lengths, size):
    function, inputs = open_function(path)
    state = {
        name: np.zeros([len(data), *(n if isinstance(n, int) else 0 for n in shape[1:])], dtype)
        for name, (shape, dtype) in inputs.items()
        if name.startswith("state_")
    }
    rows = [[] for _ in data]
    for start in range(0, data.shape[1], size):
        out = function(
            {"data": data[:, start : start + size], "data_lengths": np.clip(lengths - start, 0, size), **state}
        )
        state = {name: out[f"next_{name}"] for name in state}
        for row, frames, count in zip(rows, out["output"], out["output_lengths"], strict=True):
            row.append(frames[:count])
    return [np.concatenate(row) for row in rows]


def steps(path, inputs, sequences, labels):
    """The scores along the labels [steps, hypotheses]. Each hypothesis belongs to one of `sequences`."""
    out = encoded = open_function(path, "start")[0](inputs)
    step, scores, rows = open_function(path, "step")[0], [out["output_log_probs"][sequences]], sequences
    for label in labels:
        state = {name.removeprefix("next_"): x[rows] for name, x in out.items() if name.startswith("next_")}
        out, rows = step({**encoded, **state, "output_label": label}), np.arange(len(label))
        scores.append(out["output_log_probs"])
    return np.array(scores)


with open(sys.argv[1], "rb") as file:
    results = {key: globals()[name](*arguments) for key, (name, *arguments) in pickle.load(file).items()}
with open(sys.argv[2], "wb") as file:
    pickle.dump(results, file)
