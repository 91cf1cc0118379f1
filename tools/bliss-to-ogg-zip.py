#!/usr/bin/env python3
"""Cuts the segments of a Bliss corpus out of their recordings, and packs them for OggZipDataset."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.datasets.packing import Encoding, bliss_utterances, write_oggzip
from returnn_tf.log import start_logging

CODECS: dict[str, Encoding] = {"libvorbis": "VORBIS", "libopus": "OPUS"}
UNSUPPORTED = ("sprint_cache", "raw_sample_rate", "feat_sample_rate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the XML file, perhaps gzipped")
    parser.add_argument("--output", type=Path, required=True, help="the zip file to write")
    parser.add_argument("--subset_segment_file", type=Path, help="a file with the full name of a segment on each line")
    parser.add_argument("--no_ogg", action="store_true", help="store only the texts and durations")
    parser.add_argument("--no_conversion", action="store_true", help="copy the audio files, each one whole segment")
    parser.add_argument("--ffmpeg_acodec", choices=CODECS, default="libvorbis", help="the codec; ffmpeg is not needed")
    for name in UNSUPPORTED:
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in UNSUPPORTED:
        if getattr(args, name) is not None:
            parser.error(f"RETURNN has --{name}, to match RASR's feature caches, but it is not supported here.")
    start_logging()
    encoding: Encoding = "none" if args.no_ogg else "copy" if args.no_conversion else CODECS[args.ffmpeg_acodec]
    write_oggzip(args.output, bliss_utterances(args.corpus, encoding, args.subset_segment_file))


if __name__ == "__main__":
    sys.exit(guarded(main))
