#!/usr/bin/env python3
"""Time and memory for two HDF files of short sequences that are joined by tag, and read in random order."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, batches, open_dataset

CLASSES, BLOCK = 1000, 100_000
COLUMNS = ("sequences", "first batch", "whole epoch", "peak memory", "memory at 10%", "memory at 90%")


def write_corpus(path: Path, count: int, seed: int) -> None:
    """Sequences of 5 to 30 labels, in an order of their own, and in the chunked layout that `forward` writes."""
    rng = np.random.default_rng(seed)
    numbers, lengths = rng.permutation(count), rng.integers(5, 31, count, np.int32)
    with h5py.File(path, "w") as file:
        file.attrs["inputPattSize"] = CLASSES
        file["seqLengths"] = np.stack([lengths, 0 * lengths], axis=1)
        file.create_dataset("inputs", data=rng.integers(CLASSES, size=lengths.sum(), dtype=np.int32), chunks=True)
        tags = file.create_dataset("seqTags", (count,), h5py.string_dtype(), chunks=True)
        for start in range(0, count, BLOCK):
            block = numbers[start : start + BLOCK].tolist()
            tags[start : start + BLOCK] = [f"corpus/recording-{n // 100:06}/segment-{n:08}" for n in block]


def megabytes(field: str) -> float:
    """VmRSS is the resident size, and VmHWM its peak. This needs Linux."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def measure(source: Path, target: Path) -> list[str]:
    """Memory is the resident size, less that after the imports."""
    spec = {
        "class": "MetaDataset",
        "datasets": {"source": str(source), "target": str(target)},
        "data_map": {"data": ("source", "data"), "classes": ("target", "data")},
        "seq_ordering": "laplace:.1000",
    }
    baseline, start = megabytes("VmRSS"), time.perf_counter()
    dataset = open_dataset(spec, name="train", config=Config())
    count, first_seconds = 0, 0.0
    resident: list[float] = []
    for batch in batches(dataset, 1, ["data", "classes"], Batching(batch_size=5000)):
        count, first_seconds = count + len(batch.tags), first_seconds or time.perf_counter() - start
        if batch.progress >= (0.1, 0.9, 2)[len(resident)]:
            resident.append(megabytes("VmRSS"))
    sizes = [f"{size - baseline:.0f} MB" for size in (megabytes("VmHWM"), *resident)]
    return [f"{count:,}", f"{first_seconds:.1f} s", f"{time.perf_counter() - start:.0f} s", *sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[500_000, 5_000_000], help="sequences in each file")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for count in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "source.hdf"), Path(folder, "target.hdf")
            # A process each, so that the peak of one does not hide that of the other.
            with _process() as writer:
                list(writer.map(write_corpus, (source, target), (count, count), (1, 2)))
            with _process() as reader:
                print(f"| {' | '.join(reader.submit(measure, source, target).result())} |", flush=True)


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


if __name__ == "__main__":
    main()
