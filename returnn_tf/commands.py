"""The commands of `returnn-tf` and their flags. `--help` and docs/commands.md are made from these."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_WIDTH = 100


class Flag(NamedTuple):
    value: str  # what to call it. A flag without one is a switch
    meaning: str
    default: str | None = None


@dataclass(frozen=True)
class Command:
    function: str  # as "module:name". It is imported when it is called, with the arguments after the command's name
    arguments: str
    purpose: str
    flags: Mapping[str, Flag] = field(default_factory=dict)

    @property
    def defaults(self) -> dict[str, str | bool | None]:
        return {name: flag.default if flag.value else False for name, flag in self.flags.items()}


COMMANDS = {
    "check": Command("returnn_tf.cli:_check", "CONFIG...", "Finds mistakes in the network, and lists its layers"),
    "draw": Command("returnn_tf.cli:_draw", "CONFIG... [PICTURE.svg]", "Writes a picture of the network"),
    "profile": Command(
        "returnn_tf.cli:_profile",
        "CONFIG...",
        "Shows where the time of the task goes",
        {"--batches": Flag("N", "The number of batches to time", "20")},
    ),
    "launch": Command(
        "returnn_tf.cluster.launch:launch",
        "-n N CONFIG...",
        "Runs the task on several workers of this machine",
        {"-n": Flag("N", "The number of workers", "")},
    ),
    "export": Command(
        "returnn_tf.export.portable.command:export",
        "CONFIG... --format FORMAT",
        "Writes the model with its weights, for other programs to run",
        {
            "--format": Flag("FORMAT", "savedmodel or onnx"),
            "--output": Flag("PATH", "By default the config's name with the format as suffix, in the current folder"),
            "--layer": Flag("NAME,...", "The outputs. By default forward_output_layer, or search_output_layer"),
            "--search": Flag(
                "",
                "Puts the beam search into the export. The default if the config's task is search, or if its output "
                "is a choice, which would otherwise only repeat the targets",
            ),
            "--streaming": Flag("", "A function of chunks, with explicit state"),
            "--steps": Flag("", "One step of a decoder, for a search of your own"),
            "--verify_on": Flag("NAME", "Checks the export on that dataset, such as dev, and not on random inputs"),
        },
    ),
    "tool": Command("returnn_tf.toolbox:run_tool", "NAME [ARGUMENT]...", "Runs a script of tools/, or lists them"),
}

# RETURNN's flags that stand for ++KEY.
SHORTHANDS = {
    "--batch_size": "batch_size",
    "--device": "device",
    "--epoch": "epoch",
    "--learning_rate": "learning_rate",
    "--load": "load",
    "--log": "log",
    "--model": "model",
    "--num_epochs": "num_epochs",
    "--output_file": "output_file",
    "--task": "task",
    "--verbose": "log_verbosity",
}

USAGE = "usage: returnn-tf CONFIG... [++KEY VALUE]..."
_OVERRIDES = "Later configs override earlier ones, and ++KEY VALUE overrides any setting."


def overview() -> str:
    lines = [
        USAGE,
        *(f"       returnn-tf {name} {command.arguments}" for name, command in COMMANDS.items()),
        "",
        "Without a command, runs the config's task, such as train (the default), eval, forward or search.",
        _OVERRIDES,
        "",
        *(f"  {name:8} {command.purpose}" for name, command in COMMANDS.items()),
        "",
        "After a command, --help lists its flags.",
    ]
    return "\n".join(lines)


def help_on(name: str) -> str:
    command = COMMANDS[name]
    lines = [f"usage: returnn-tf {name} {command.arguments} [++KEY VALUE]...", "", f"{command.purpose}.", _OVERRIDES]
    for flag, (value, meaning, default) in command.flags.items():
        text = f"{meaning}. By default {default}" if default else meaning
        head = f"  {flag} {value}".ljust(21)
        lines.append(textwrap.fill(text, _WIDTH, initial_indent=head, subsequent_indent=" " * len(head)))
    return "\n".join(lines)
