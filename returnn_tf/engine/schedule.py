"""The learning rate of each epoch: as listed, or as the scores so far decide."""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.datasets.reading import read_text
from returnn_tf.engine.score_file import EpochData, History, format_history, parse_history
from returnn_tf.errors import Place, UserError, suggest
from returnn_tf.files import write_text
from returnn_tf.log import log

CONTROLS = ("constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch")
_MEASURES = (
    "dev_score",
    "dev_score_output",
    "dev_score_output/output",
    "dev_score_output/output_*",
    "dev_score_output/*",
    "dev_*",
    "train_score",
    "train_score_output",
)


class Control:
    """Decides the rate of an epoch from those before it."""

    def __init__(self, config: Config) -> None:
        self.kind = config.get("learning_rate_control", str, "constant")
        if self.kind not in CONTROLS:
            message = f"There is no learning-rate control {self.kind!r}. {suggest(self.kind, CONTROLS)}"
            raise UserError(message, place=Place.setting("learning_rate_control"))
        self.default = float(config.get("learning_rate", float, 1.0))
        measures = config.get("learning_rate_control_error_measure", str | Sequence[str], ())
        self.measures = [measures] if isinstance(measures, str) else list(measures)
        threshold = "newbob_error_threshold" if self.kind == "newbob_abs" else "newbob_relative_error_threshold"
        self._threshold = config.get(threshold, float, -0.01)
        self._decay = config.get("learning_rate_decay", float, config.get("newbob_learning_rate_decay", float, 0.5))
        self._growth = config.get("learning_rate_growth", float, config.get("newbob_learning_rate_growth", float, 1.0))
        self._least = config.get("min_learning_rate", float, 0.0)
        self._hold = config.get("learning_rate_control_min_num_epochs_per_new_lr", int, 0)
        self._divide_by_old = config.get("newbob_relative_error_div_by_old", bool, False)
        self._relative_to_rate = config.get("learning_rate_control_relative_error_relative_lr", bool, False)
        self._window = self._interval = 1
        if self.kind == "newbob_multi_epoch":
            self._window = config.count("newbob_multi_num_epochs", 5)
            self._interval = config.count("newbob_multi_update_interval", self._window)

    def rate(self, history: History, epoch: int) -> float:
        earlier = [data for other, data in sorted(history.items()) if other < epoch]
        if not earlier:
            return self.default
        rate = earlier[-1].learning_rate
        held = sum(data.learning_rate == rate for data in earlier[-self._hold :]) >= self._hold
        if self.kind == "constant" or not held or epoch % self._interval != 1 % self._interval:
            return rate
        recent = earlier[-self._window - 1 :]
        changes = [change for change in map(self._change, recent, recent[1:]) if change is not None]
        if not changes or len(changes) < len(recent) - 1:
            return rate
        if sum(changes) / len(changes) > self._threshold:
            return max(rate * self._decay, self._least)
        return rate * self._growth

    def asked_for(self, scores: Mapping[str, float]) -> list[str]:
        return [key for measure in self.measures for key in (measure, f"{measure}_output") if key in scores]

    def measure_among(self, scores: Mapping[str, float]) -> str | None:
        found = self.asked_for(scores) + [
            key for pattern in _MEASURES for key in sorted(fnmatch.filter(scores, pattern))
        ]
        return found[0] if found else None

    def _change(self, old: EpochData, new: EpochData) -> float | None:
        key = self.measure_among(new.scores)
        if key is None or key != self.measure_among(old.scores):
            return None
        change = new.scores[key] - old.scores[key]
        if self.kind == "newbob_abs":
            return change
        scale = abs((old if self._divide_by_old else new).scores[key])
        if self._relative_to_rate and self.default > 0:
            scale *= new.learning_rate / self.default
        return change / scale if scale else change and math.copysign(math.inf, change)


class Schedule:
    """The history of a training, which is kept in the learning-rate file."""

    def __init__(self, config: Config, *, writes: bool = True) -> None:
        self.control, self._writes = Control(config), writes
        given = config.get("learning_rates", Mapping[int, float] | Sequence[float], {})
        rates = given if isinstance(given, Mapping) else dict(enumerate(given, 1))
        for key, values in (("learning_rate", [self.control.default]), ("learning_rates", rates.values())):
            if faulty := [rate for rate in values if not 0 <= rate < math.inf]:
                raise UserError(f"A rate is a number from 0 up, unlike {faulty[0]}.", place=Place.setting(key))
        self.history = {epoch: EpochData(float(rate)) for epoch, rate in rates.items()}
        self._file = config.get("learning_rate_file", str | Path)
        if self._file and Path(self._file).exists():
            self.history |= parse_history(read_text(Path(self._file)), self._file)

    def recall(self, history: History) -> None:
        """Adds the epochs of a state file, where the learning-rate file has no scores for them."""
        for epoch, data in history.items():
            if data.error and not (epoch in self.history and self.history[epoch].error):
                self.history[epoch] = data

    def start(self, epoch: int, default: float | None = None) -> float:
        """Opens the epoch's entry, with no scores, and returns its rate: as listed, the default, or as controlled."""
        if epoch in self.history:
            rate = self.history[epoch].learning_rate
        else:
            rate = self.control.rate(self.history, epoch) if default is None else default
        self.history[epoch] = EpochData(rate)
        return rate

    def record(self, epoch: int, scores: Mapping[str, float]) -> None:
        self.history[epoch].error.update(scores)
        if self._file and self._writes:
            write_text(self._file, format_history(self.history))

    def check_measure(self, epoch: int) -> None:
        scores, control = self.history[epoch].scores, self.control
        if control.kind != "constant" and control.measures and not control.asked_for(scores):
            wanted, found = control.measures[0], control.measure_among(scores)
            log.warning(f"Warning: there is no score {wanted}, so {found} controls the rate. {suggest(wanted, scores)}")
