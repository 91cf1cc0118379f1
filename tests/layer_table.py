"""A row of the table that gives every layer and loss the same checks. The rows are in layers/rows_*.py."""

import functools
import runpy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from returnn_tf.tensor import BATCH, Dim

TIME = Dim.unique("time")

# What every row may read. "data" and "classes" share their time axis. "labels" has one of its own.
STREAMS = {
    "data": {"dims": [BATCH, TIME, Dim.unique("features", 6, "feature")]},
    "classes": {"dims": [BATCH, TIME], "sparse_dim": Dim.unique("classes", 4, "feature")},
    "labels": {"dim": 5, "sparse": True},
}
LENGTHS = [7, 1, 0, 4]
LABEL_LENGTHS = [3, 1, 0, 2]


@dataclass(frozen=True)
class Row:
    """The layer "output" of a small network.

    Its default source is "x": the stream "data" times a parameter that is 1, so that the input has a gradient.
    """

    layer: dict
    template: str  # as `repr(Data)` shows it
    reference: Callable | None = None  # (sequence: arrays by key, parameters by name) -> its output, or its loss
    helpers: dict = field(default_factory=dict)  # further layers
    settings: dict = field(default_factory=dict)
    streams: dict = field(default_factory=dict)  # further streams
    mixes_batch: bool = False  # it draws at random, or works across the batch by its nature
    sees_axis_order: bool = False  # it names axes by position

    def __str__(self):
        options = {key: value for key, value in self.layer.items() if isinstance(value, (str, int, float))}
        return "-".join(map(str, options.values()))[:70]

    @property
    def network(self):
        return {
            "gain": {"class": "variable", "shape": (6,), "is_output_layer": True},
            "x": {"class": "combine", "kind": "mul", "from": ["data", "gain"]},
            **self.helpers,
            "output": {"from": "x", **self.layer},
        }


@functools.cache
def families():
    """The rows of each file."""
    files = sorted(Path(__file__).with_name("layers").glob("rows_*.py"))
    return {file.stem: runpy.run_path(str(file))["ROWS"] for file in files}


def all_rows():
    return [row for rows in families().values() for row in rows]
