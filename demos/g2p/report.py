#!/usr/bin/env python3
"""Shows some of the demo's hypotheses for the test words, and the error rates of all."""

import sys
from pathlib import Path

from rapidfuzz.distance import Levenshtein

SHOWN = 12


def main(work: Path) -> None:
    files = work / "data" / "source.test", work / "hypotheses.txt", work / "data" / "target.test"
    words, found, wanted = ([line.split() for line in file.read_text().splitlines()] for file in files)
    errors = [Levenshtein.distance(*pair) for pair in zip(found, wanted, strict=True)]
    print(f"\n{'held-out word':18}{'found':36}in the dictionary, if that differs")
    for i in range(0, len(words), max(len(words) // SHOWN, 1)):
        print(f"{''.join(words[i]):18}{' '.join(found[i]):36}{' '.join(wanted[i]) if errors[i] else ''}".rstrip())
    print(f"\nWord error rate:    {sum(map(bool, errors)) / len(words):.1%} of {len(words):,} words")
    print(f"Phoneme error rate: {sum(errors) / sum(map(len, wanted)):.1%}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "work")
