#!/usr/bin/env python3
"""Copies the English and German sentences from a clone of Multi30k, and learns one BPE vocabulary for both."""

import argparse
import gzip
import io
import sys
from pathlib import Path

try:
    import sentencepiece
except ImportError as error:
    sys.exit(f'{error}. In the project\'s folder, run: pip install ".[demo]"')

PARTS = {"train": "train", "dev": "val", "test": "test_2016_flickr"}
PIECES = 5000


def sentences(clone: Path, name: str) -> list[str]:
    file = clone / "data" / "task1" / "raw" / f"{name}.gz"
    if not file.is_file():
        sys.exit(f"{clone} is no clone of https://github.com/multi30k/dataset: there is no file {file}.")
    return gzip.decompress(file.read_bytes()).decode().strip().split("\n")


def learn_bpe(lines: list[str]) -> bytes:
    """The end of a sentence gets the label 0, as search expects."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=PIECES,
        character_coverage=1.0,
        eos_id=0,
        unk_id=1,
        bos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="the folder that holds data/task1")
    parser.add_argument("--output", type=Path, default=Path("translation"), help="the folder (default: translation)")
    args = parser.parse_args()
    texts = {
        f"{part}.{language}": sentences(args.clone, f"{name}.{language}")
        for part, name in PARTS.items()
        for language in ("en", "de")
    }
    args.output.mkdir(parents=True, exist_ok=True)
    for name, lines in texts.items():
        (args.output / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    (args.output / "bpe.model").write_bytes(learn_bpe(texts["train.en"] + texts["train.de"]))
    print(f"Wrote {len(texts['train.en']):,} training pairs and their BPE codes to {args.output}")


if __name__ == "__main__":
    main()
