"""Datasets, their order and their batches. Nothing here needs TensorFlow."""

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.batching import Batching
from returnn_tf.datasets.checks import check_batch, check_streams
from returnn_tf.datasets.custom import MapDatasetBase
from returnn_tf.datasets.feeding import batches
from returnn_tf.datasets.hdf_writer import HdfWriter
from returnn_tf.datasets.registry import open_dataset
from returnn_tf.datasets.streams import Batch, Sequence, Stream
from returnn_tf.datasets.vocabulary import Vocabulary, open_vocabulary

__all__ = [
    "Batch",
    "Batching",
    "Dataset",
    "HdfWriter",
    "MapDatasetBase",
    "Sequence",
    "Stream",
    "Vocabulary",
    "batches",
    "check_batch",
    "check_streams",
    "open_dataset",
    "open_vocabulary",
]
