#!/usr/bin/env python3
"""Translates with the exported model. This needs neither returnn_tf nor TensorFlow."""

import argparse
import sys
from pathlib import Path

try:
    import numpy as np
    from onnxruntime import InferenceSession
    from sentencepiece import SentencePieceProcessor
except ImportError as error:
    sys.exit(f"{error}. Run: pip install onnxruntime sentencepiece")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds bpe.model and translator.onnx")
    parser.add_argument("sentences", nargs="*", help="in English (default: each line of the standard input)")
    args = parser.parse_args()
    bpe_file, model_file = args.folder / "bpe.model", args.folder / "translator.onnx"
    for file in (bpe_file, model_file):
        if not file.is_file():
            sys.exit(f"There is no file {file}. `make demo-translation` writes it.")
    bpe = SentencePieceProcessor(model_file=str(bpe_file), add_eos=True)
    session = InferenceSession(model_file)
    for sentence in args.sentences or sys.stdin:
        pieces = bpe.encode(sentence)
        inputs = {"data": np.array([pieces], "int32"), "data_lengths": np.array([len(pieces)], "int32")}
        labels, lengths = session.run(["decision", "decision_lengths"], inputs)
        print(bpe.decode(labels[0, : lengths[0]].tolist()), flush=True)


if __name__ == "__main__":
    main()
