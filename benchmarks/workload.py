"""The whole-model workloads, as configs that both RETURNN and this project run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEMO = ROOT / "demos" / "g2p"
_SETTINGS = {
    "initialize_model": "train = data\nmodel = weights",
    "train": "train = data\nimport_model_train_epoch1 = weights\nmodel = './net'\nlearning_rate_file = 'scores'",
    "forward": "eval = data\nload = weights\noutput_file = 'out.hdf'",
    "search": "search_data = data\nload = weights\nsearch_do_eval = False\nsearch_output_file = 'out.txt'",
}


@dataclass(frozen=True)
class Workload:
    model: str
    task: str
    batches: int

    @property
    def name(self) -> str:
        return f"{self.model}_{self.task}"

    def config(self, weights: Path, demo: Path = DEMO) -> str:
        """The task "initialize_model" writes `weights`, and the others start from them."""
        known = {"task": self.task, "batches": self.batches, "demo": str(demo), "weights": str(weights)}
        head = [f"{key} = {value!r}" for key, value in known.items()]
        parts = [(ROOT / "benchmarks" / "workloads" / f"{name}.config").read_text() for name in ("common", self.model)]
        return "\n".join(["#!rnn.py", *head, *parts, _SETTINGS[self.task], ""])


WORKLOADS = (
    Workload("blstm", "train", 17),
    Workload("blstm", "forward", 240),
    Workload("attention", "train", 80),
    Workload("attention", "search", 120),
    Workload("transformer", "train", 61),
    Workload("transformer", "search", 46),
    Workload("conformer", "train", 81),
)
