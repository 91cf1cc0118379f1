"""Datasets that each rank reads with seeds of its own."""

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import open_dataset


def numbers(values, **options):
    rows = [{"data": np.array([x], "int32")} for x in values]
    return {"class": "StaticDataset", "data": rows, "output_dim": {"data": (100, 1)}, **options}


def read(spec, rank, epoch=1):
    dataset = open_dataset(spec, name="train", config=Config(), seeded_for=(rank, 2))
    return [int(sequence.data["data"][0]) for sequence in dataset.epoch(epoch)]


def test_a_rank_adds_to_the_offset_and_leaves_a_fixed_seed():
    offset = numbers(range(20), seq_ordering="random", random_seed_offset=5)
    wrapped = {"class": "MultiProcDataset", "dataset": offset}
    assert read(wrapped, 1) == read(offset | {"random_seed_offset": 1_000_008}, 0) != read(wrapped, 0)
    fixed = numbers(range(20), seq_ordering="random", fixed_random_seed=3)
    assert read(fixed, 0) == read(fixed, 1)


def test_files_that_are_to_be_sharded_still_are():
    spec = {"class": "DistributeFilesDataset", "files": list(range(12)), "get_sub_epoch_dataset": numbers}
    spec |= {"seq_ordering": "random", "partition_epoch": 2, "distrib_shard_files": True}
    assert sorted(x for rank in (0, 1) for epoch in (1, 2) for x in read(spec, rank, epoch)) == list(range(12))
