#!/usr/bin/env python3
"""Packs a folder of audio files and their transcripts for OggZipDataset. The audio is stored as it is."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.datasets.packing import folder_utterances, write_oggzip
from returnn_tf.log import start_logging

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds mono audio files of one sample rate, perhaps in subfolders")
parser.add_argument("--output", type=Path, required=True, help="the zip file to write")
parser.add_argument(
    "--transcripts", type=Path, help="a file's name and its text on each line (default: NAME.txt beside each file)"
)


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    start_logging()
    write_oggzip(args.output, folder_utterances(args.folder, args.transcripts))


if __name__ == "__main__":
    sys.exit(guarded(main))
