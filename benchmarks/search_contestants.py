"""Beam search of the Transformer workload, with random weights. ctranslate.py starts this file for each side.

Neither side may end a hypothesis early, so both do the same steps. The digest is the number of labels found.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from records import cores
from turns import Trial, serve
from workload import ROOT, Workload

# As in workloads/transformer.config.
LAYERS, WIDTH, HEADS, HIDDEN, WORDS, BEAM, STEPS, BATCH = 3, 256, 4, 1024, 4000, 8, 30, 16


def sources(batches: int) -> list[list[np.ndarray]]:
    rng = np.random.default_rng(1)
    lengths = rng.integers(15, 31, (batches, BATCH))
    return [[rng.integers(3, WORDS, length, np.int32) for length in batch] for batch in lengths]


def ours(batches: int) -> Trial:
    sys.path.insert(0, str(ROOT))
    import tensorflow as tf

    from returnn_tf.allocator import keep_freed_memory
    from returnn_tf.config import load_config
    from returnn_tf.engine.machine import Machine
    from returnn_tf.engine.outputs import Output
    from returnn_tf.engine.parameters import Loader
    from returnn_tf.graph.program import Program
    from returnn_tf.network import Mode, compile_network

    keep_freed_memory()
    Path("search.config").write_text(Workload("transformer", "search", 1).config(Path()))
    config = load_config(["search.config"])
    network = compile_network(config, Mode(search=True), outputs=["decision"])
    values = Loader(config, network.parameters, init_for_train=False).values(None, None)
    values["output/rec/prob/b"][0] = -1e4  # the end label
    output = Output(network, "decision")
    machine = Machine(config, values)
    machine.model.freeze()
    runner = machine.runner(Program(output.results))
    feeds = []
    for rows in sources(batches):
        lengths = np.array([len(row) for row in rows], np.int32)
        padded = np.stack([np.pad(row, (0, lengths.max() - len(row))) for row in rows])
        feeds.append(({"data": padded}, {"data": {0: lengths}}, [""] * BATCH))

    def count(results: list[Any]) -> int:
        return sum(len(output.sequence(result, row)) for result in results for row in range(BATCH))

    return Trial(lambda: [runner(*feed) for feed in feeds], count, f"TensorFlow {tf.__version__}")


def ctranslate2(batches: int) -> Trial:
    import ctranslate2 as ct2

    words = ["</s>", "<s>", "<unk>", *(f"w{i}" for i in range(3, WORDS))]
    spec = _random_model(ct2.specs.TransformerSpec.from_config(LAYERS, HEADS))
    spec.register_source_vocabulary(words)
    spec.register_target_vocabulary(words)
    spec.validate()
    spec.optimize()
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        translator = ct2.Translator(folder, compute_type="float32", inter_threads=1, intra_threads=cores())
    texts = [[[words[label] for label in row] for row in rows] for rows in sources(batches)]
    options = {"beam_size": BEAM, "min_decoding_length": STEPS, "max_decoding_length": STEPS}
    return Trial(
        lambda: [found for rows in texts for found in translator.translate_batch(rows, **options)],
        lambda results: sum(len(found.hypotheses[0]) for found in results),
        ct2.__version__,
    )


def _random_model(spec: Any) -> Any:
    rng = np.random.default_rng(0)

    def fill(part: Any, outputs: int, inputs: int, biased: bool = True) -> None:
        part.weight = rng.standard_normal((outputs, inputs), np.float32) / inputs**0.5
        if biased:
            part.bias = rng.standard_normal(outputs, np.float32) / 100

    norms = [spec.encoder.layer_norm, spec.decoder.layer_norm]
    for embeddings in (*spec.encoder.embeddings, spec.decoder.embeddings):
        fill(embeddings, WORDS, WIDTH, biased=False)
    for layer in (*spec.encoder.layer, *spec.decoder.layer):
        fill(layer.self_attention.linear[0], 3 * WIDTH, WIDTH, biased=False)
        fill(layer.self_attention.linear[1], WIDTH, WIDTH)
        fill(layer.ffn.linear_0, HIDDEN, WIDTH)
        fill(layer.ffn.linear_1, WIDTH, HIDDEN)
        norms += [layer.self_attention.layer_norm, layer.ffn.layer_norm]
    for layer in spec.decoder.layer:
        for part, parts in zip(layer.attention.linear, (1, 2, 1), strict=True):  # query; key and value; output
            fill(part, parts * WIDTH, WIDTH)
        norms.append(layer.attention.layer_norm)
    fill(spec.decoder.projection, WORDS, WIDTH)
    for norm in norms:
        norm.gamma, norm.beta = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)
    return spec


if __name__ == "__main__":
    serve(lambda case: {"ours": ours, "ctranslate2": ctranslate2}[sys.argv[1]](**case))
