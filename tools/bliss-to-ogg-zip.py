#!/usr/bin/env python3
"""Cuts the segments of a Bliss corpus out of their recordings, and packs them for OggZipDataset."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.datasets.packing import Encoding, FrameGrid, bliss_utterances, write_oggzip
from returnn_tf.datasets.rasr_cache import FeatureCache
from returnn_tf.log import start_logging

CODECS: dict[str, Encoding] = {"libvorbis": "VORBIS", "libopus": "OPUS"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", type=Path, help="the XML file, perhaps gzipped")
parser.add_argument("--output", type=Path, required=True, help="the zip file to write")
parser.add_argument("--subset_segment_file", type=Path, help="a file with the full name of a segment on each line")
parser.add_argument("--no_ogg", action="store_true", help="store only the texts and durations")
parser.add_argument("--no_conversion", action="store_true", help="copy the audio files, each one whole segment")
parser.add_argument("--ffmpeg_acodec", choices=CODECS, default="libvorbis", help="the codec; ffmpeg is not needed")
parser.add_argument("--sprint_cache", type=Path, help="RASR's features, to whose frames the audio is cut")
parser.add_argument("--raw_sample_rate", type=int, help="with --sprint_cache: the rate that the audio must have")
parser.add_argument("--feat_sample_rate", type=int, default=100, help="with --sprint_cache: frames per second")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    if args.sprint_cache and (args.no_ogg or args.no_conversion):
        parser.error("--sprint_cache cuts the audio, so it goes neither with --no_ogg nor with --no_conversion")
    grid = args.sprint_cache and FrameGrid(FeatureCache(args.sprint_cache), args.feat_sample_rate, args.raw_sample_rate)
    start_logging()
    encoding: Encoding = "none" if args.no_ogg else "copy" if args.no_conversion else CODECS[args.ffmpeg_acodec]
    write_oggzip(args.output, bliss_utterances(args.corpus, encoding, args.subset_segment_file, grid))


if __name__ == "__main__":
    sys.exit(guarded(main))
