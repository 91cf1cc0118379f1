"""Which files of the clone are TensorFlow configs, and what they need from outside."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .synthetic import layers_in

_HAS_NETWORK = re.compile(r"^\s*(network\s*=|def get_network)", re.MULTILINE)
_NEEDS_TENSORFLOW = re.compile(r"use_tensorflow|\btf\.|returnn\.import_")  # the others are for Theano

# What the authors' scripts give on the command line.
COMMAND_LINE = {"ext_model": "model", "ext_norm_mean_value": "0", "ext_norm_std_dev_value": "1", "vocab_size": "534"}

# What only the authors' forks of RETURNN have.
_FORK_CLASSES = ("gauss_weighting", "get_beamed_layer", "fast_bw_factored", "name_axis", "reverse_sequence")
_FORK_OPTIONS = {"batch_norm": ("axes", "fused", "fused_bn"), "unmask": ("skip_initial",)}
_FORK_UNITS = ("nativelstm2storestates",)


def find_configs(clone: Path) -> list[str]:
    found = []
    for file in sorted([*clone.rglob("*.config"), *clone.rglob("*.py")]):
        text = file.read_text(errors="replace")
        is_config = ".config" in file.name or "use_tensorflow" in text
        if is_config and _HAS_NETWORK.search(text) and _NEEDS_TENSORFLOW.search(text):
            found.append(str(file.relative_to(clone)))
    return found


def paper_of(config: str) -> str:
    return Path(config).parts[0]


def fork_only_feature(network: Mapping[str, Any]) -> str | None:
    for layer in layers_in(network):
        kind, unit = layer["class"], layer.get("unit")
        if kind in _FORK_CLASSES:
            return f"the layer class {kind}"
        if isinstance(unit, str) and unit.lower() in _FORK_UNITS:
            return f"the unit {unit}"
        for option in _FORK_OPTIONS.get(kind, ()):
            if option in layer:
                return f"the option {option} of {kind}"
    return None


def has_search(network: Mapping[str, Any]) -> bool:
    return any(layer["class"] == "choice" for layer in layers_in(network))
