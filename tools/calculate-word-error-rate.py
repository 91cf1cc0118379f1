#!/usr/bin/env python3
"""Prints the word error rate. Both files have the form of search_output_file_format = "py"."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.analysis.word_errors import count_word_errors
from returnn_tf.cli import guarded
from returnn_tf.files import write_text

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--hyps", type=Path, required=True, help="the hypotheses; of a beam, the first counts")
parser.add_argument("--refs", type=Path, required=True, help="the references")
parser.add_argument("--expect_full", action="store_true", help="every reference must have a hypothesis")
parser.add_argument("--out", type=Path, help="gets the percentage, with two decimals")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    errors, words = count_word_errors(args.hyps, args.refs, expect_full=args.expect_full)
    print(f"WER {errors / words:.2%} ({errors} errors in {words} words)")
    if args.out:
        write_text(args.out, f"{100 * errors / words:.2f}\n")


if __name__ == "__main__":
    sys.exit(guarded(main))
