#!/usr/bin/env python3
"""Packs a clone of the Free Spoken Digit Dataset for digits.config. Takes 0 to 4 are the test set."""

import argparse
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from returnn_tf.cli import guarded
from returnn_tf.datasets.packing import whole_file, write_oggzip
from returnn_tf.errors import UserError
from returnn_tf.files import write_text
from returnn_tf.log import start_logging

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TEST_TAKES = 5


def prepare(clone: Path, folder: Path) -> None:
    parts: dict[str, list[Path]] = {"train": [], "test": []}
    for path in sorted(clone.glob("recordings/*.wav")):
        if match := re.fullmatch(r"\d_.+_(\d+)", path.stem):
            parts["test" if int(match[1]) < TEST_TAKES else "train"].append(path)
    if not all(parts.values()):
        raise UserError(f"{clone} is no clone of the dataset: it lacks files such as recordings/7_jackson_32.wav.")
    for part, paths in parts.items():
        write_oggzip(folder / f"{part}.zip", (whole_file(path.stem, WORDS[int(path.name[0])], path) for path in paths))
    write_text(folder / "letters.vocab", "".join(f"{letter}\n" for letter in sorted(set("".join(WORDS)))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="the folder that holds recordings/")
    parser.add_argument("--output", type=Path, default=Path("digits"), help="the folder to write (default: digits)")
    args = parser.parse_args()
    start_logging()
    prepare(args.clone, args.output)


if __name__ == "__main__":
    sys.exit(guarded(main))
