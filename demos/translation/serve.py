#!/usr/bin/env python3
"""Translates with the exported model. This needs neither returnn_tf nor TensorFlow."""

import argparse
import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from sentencepiece import SentencePieceProcessor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds bpe.model and translator.onnx")
    parser.add_argument("sentences", nargs="*", help="in English (default: each line of the standard input)")
    args = parser.parse_args()
    bpe = SentencePieceProcessor(model_file=str(args.folder / "bpe.model"), add_eos=True)
    session = InferenceSession(args.folder / "translator.onnx")
    for sentence in args.sentences or sys.stdin:
        pieces = bpe.encode(sentence)
        inputs = {"data": np.array([pieces], "int32"), "data_lengths": np.array([len(pieces)], "int32")}
        labels, lengths = session.run(["decision", "decision_lengths"], inputs)
        print(bpe.decode(labels[0, : lengths[0]].tolist()), flush=True)


if __name__ == "__main__":
    main()
