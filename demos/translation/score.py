#!/usr/bin/env python3
"""Turns the search's BPE pieces into plain text, shows some of it, and scores all of it with sacreBLEU."""

import argparse
import sys
from pathlib import Path

try:
    from sacrebleu import BLEU
    from sentencepiece import SentencePieceProcessor
except ImportError as error:
    sys.exit(f'{error}. In the project\'s folder, run: pip install ".[demo]"')

SHOWN = 3


def lines(file: Path) -> list[str]:
    if not file.is_file():
        sys.exit(f"There is no file {file}. `make demo-translation` writes it.")
    return file.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds hypotheses.bpe, and gets hypotheses.de")
    folder = parser.parse_args().folder
    pieces = [line.split() for line in lines(folder / "hypotheses.bpe")]
    found = list(map(SentencePieceProcessor(model_file=str(folder / "bpe.model")).decode_pieces, pieces))
    (folder / "hypotheses.de").write_text("\n".join(found) + "\n", encoding="utf-8")

    wanted = lines(folder / "test.de")
    for source, hypothesis, reference in list(zip(lines(folder / "test.en"), found, wanted, strict=True))[:SHOWN]:
        print(f"\nEnglish:    {source}\nFound:      {hypothesis}\nReference:  {reference}")
    bleu = BLEU()
    print(f"\n{bleu.corpus_score(found, [wanted])}\n{bleu.get_signature()}\n")


if __name__ == "__main__":
    main()
