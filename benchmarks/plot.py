#!/usr/bin/env python3
"""Draws the saved results of lstm.py, models.py and ctranslate.py as one picture."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from records import RESULTS

STYLES = {
    "ours": ("returnn-tf", "#0072b2"),
    "pytorch": ("PyTorch", "#e69f00"),
    "onnxruntime": ("ONNX Runtime", "#009e73"),
    "keras": ("Keras", "#cc79a7"),
    "returnn": ("RETURNN", "#999999"),
    "ctranslate2": ("CTranslate2", "#d55e00"),
}


@dataclass(frozen=True)
class Panel:
    title: str
    label: str  # the format of the number on a bar
    bars: Mapping[str, Mapping[str, float]]  # by group, then by contestant


def read(file: Path) -> Mapping[str, Any]:
    try:
        return json.loads(file.read_bytes()) if file.exists() else {}
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {file}: {error}. Run its benchmark again with --save.")


def lstm_panel(saved: Mapping[str, Any], training: bool) -> Panel:
    bars = {
        "{frames}, {batch}, {inputs}, {units}".format(**row["case"]): {
            name: 100 * result["share"] for name, result in row["results"].items()
        }
        for row in saved.get("rows", ())
        if row["case"]["training"] == training and not row["case"]["ragged"]
    }
    task = "training" if training else "forward"
    return Panel(f"LSTM {task}, in % of a large matrix product's rate, by frames, batch, inputs, units", "%.0f", bars)


def model_panel(models: Mapping[str, Any], ctranslate: Mapping[str, Any]) -> Panel:
    bars = {}
    for row in models.get("rows", ()):
        ours, theirs = (row["results"][name]["seconds"] for name in ("ours", "returnn"))
        if row["same_result"] and min(ours, theirs) > 0:
            bars[row["workload"].replace("_", "\n")] = {"ours": theirs / ours, "returnn": 1.0}
    if results := ctranslate.get("results"):
        ratio = results["ctranslate2"]["ms"] / results["ours"]["ms"]
        bars["transformer\nsearch, alone"] = {"ours": ratio, "ctranslate2": 1.0}
    return Panel("Whole models: speed, with the peer's as 1", "%.1f", bars)


def draw(axes: Any, panel: Panel) -> None:
    width = 0.8 / max(map(len, panel.bars.values()))
    for group, heights in enumerate(panel.bars.values()):
        for place, (name, height) in enumerate(heights.items()):
            label, color = STYLES[name]
            bar = axes.bar(group + (place + 0.5 - len(heights) / 2) * width, height, width, label=label, color=color)
            axes.bar_label(bar, fmt=panel.label, fontsize=8)
    axes.set_title(panel.title, loc="left", fontsize=10)
    axes.set_xticks(range(len(panel.bars)), panel.bars, fontsize=9)
    axes.set_yticks([])
    axes.margins(y=0.15)
    axes.spines[["left", "top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=RESULTS.parent.parent / "docs" / "performance.svg")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder of the JSON files")
    args = parser.parse_args()
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit('This needs matplotlib. In the project\'s folder, run: pip install ".[plots]"')

    lstm, models, ctranslate = (read(args.results / f"{name}.json") for name in ("lstm", "models", "ctranslate"))
    panels = [p for p in (model_panel(models, ctranslate), lstm_panel(lstm, False), lstm_panel(lstm, True)) if p.bars]
    if not panels:
        sys.exit(f"{args.results} has no results to draw. Run the benchmarks with --save.")
    figure: Any = Figure(figsize=(9, 0.4 + 2.3 * len(panels)), layout="constrained")
    legend: dict[str, Any] = {}
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        draw(axes, panel)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=len(legend), frameon=False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "returnn_tf", "svg.fonttype": "none"}):
        figure.savefig(args.picture, metadata={"Date": None})
    print(f"Wrote {args.picture}")


if __name__ == "__main__":
    main()
