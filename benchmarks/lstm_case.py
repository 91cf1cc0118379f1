"""One LSTM layer with its input projection: the sizes, and the numbers that every contestant gets."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SHAPES = ((100, 32, 512, 512), (200, 16, 256, 256), (50, 64, 128, 128), (200, 1, 512, 512), (100, 8, 1024, 1024))
GATES = "cifo"  # cell input, input, forget, output


class Arrays(NamedTuple):
    x: np.ndarray  # [T, B, inputs]
    w: np.ndarray  # [inputs, 4 * units]
    w_re: np.ndarray  # [units, 4 * units]
    b: np.ndarray  # [4 * units]
    d_y: np.ndarray  # [T, B, units], 0 on padding


@dataclass(frozen=True)
class Case:
    frames: int
    batch: int
    inputs: int
    units: int
    ragged: bool = False
    training: bool = False  # with the gradients of the input and of all weights

    def __str__(self) -> str:
        shape = f"{self.frames}, {self.batch}, {self.inputs}, {self.units}"
        return f"({shape}){' ragged' * self.ragged} {'training' if self.training else 'forward'}"

    @property
    def lengths(self) -> np.ndarray:
        """Ragged ones are evenly spread from all frames to a tenth of them, and shuffled."""
        lengths = np.linspace(self.frames, max(self.frames // 10, 1) if self.ragged else self.frames, self.batch)
        return np.random.default_rng(0).permutation(lengths.round().astype(np.int32))

    @property
    def mask(self) -> np.ndarray:
        return np.arange(self.frames)[:, None] < self.lengths

    @property
    def flop(self) -> int:
        """Of the matrix products on real frames."""
        return int(self.lengths.sum()) * 8 * self.units * (self.inputs + self.units) * (3 if self.training else 1)

    def arrays(self, gates: str = GATES) -> Arrays:
        """The same layer, for whichever order of gates a framework has."""
        rng = np.random.default_rng(1)

        def weights(*rows: int) -> np.ndarray:
            by_gate = {gate: rng.uniform(-1, 1, (*rows, self.units)) / self.units**0.5 for gate in GATES}
            return np.concatenate([by_gate[gate] for gate in gates], axis=-1).astype(np.float32)

        def frames(size: int) -> np.ndarray:
            return rng.standard_normal((self.frames, self.batch, size), np.float32) * self.mask[:, :, None]

        return Arrays(frames(self.inputs), weights(self.inputs), weights(self.units), weights(), frames(self.units))

    def digest(self, frames: np.ndarray) -> float:
        """The norm of the real frames of [T, B, ...]: of the output, or in training of the input's gradient."""
        return float(np.linalg.norm(np.asarray(frames, np.float64)[self.mask]))


def parse_shape(text: str) -> tuple[int, ...]:
    sizes = text.split(",")
    if len(sizes) != 4 or not all(size.isdigit() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not FRAMES,BATCH,INPUTS,UNITS, as in 100,32,512,512")
    return tuple(map(int, sizes))
