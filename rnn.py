#!/usr/bin/env python3
"""Runs the task of a config: rnn.py CONFIG... [++key value]..."""

import sys

from returnn_tf.cli import main

if __name__ == "__main__":
    sys.exit(main())
