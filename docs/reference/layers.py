"""layers.md and losses.md, from the classes' options and docstrings."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from reference.markdown import literal, quoted, table
from returnn_tf.layers.cells import CELLS, Cell
from returnn_tf.network.definition import InputOptions, SharedOptions
from returnn_tf.network.initializers import Init
from returnn_tf.network.layer import LAYERS
from returnn_tf.network.loss import LOSSES, Loss
from returnn_tf.network.registry import Registry
from returnn_tf.options import alternatives, describe_type, option_types
from returnn_tf.tensor import Axes, Axis

STREAMS = """\
The examples read three streams: `data` is [B, T, F(6)], `classes` has one of 4 labels for each of its frames, and
`labels` is a sequence of 5 possible labels with a length of its own. An example with a `"class"` is one layer, and any
other is a whole network. A test runs each."""
LAYERS_INTRODUCTION = f"""\
# Layers

A layer is a dict with a `"class"`, its sources under `"from"`, the options of its class, and any of the
[shared options](#shared-options). For `"loss"`, see [Losses](losses.md). You can also add
[layers of your own](own-layers.md).

In shapes, B is the batch, T the time and F the features. Among the types, a *layer* is a layer's name. An *axis* is a
Dim tag or a string such as `"T"`, `"F"` or `"dim:3"`, and *axes* may also be a list of those. An *initializer* is a
number, an array, or a string such as `"glorot_uniform"` or `"random_normal_initializer(stddev=0.1)"`.

{STREAMS}"""
LOSSES_INTRODUCTION = f"""\
# Losses

A layer with a `"loss"` compares its output with its `"target"`, and takes the loss's options in `"loss_opts"`. Training
minimises the sum of all *scores* over the batch. An *error* is only reported. Both are reported as their sums over an
epoch, divided by the number of frames unless the loss says otherwise. Padding never counts.

{STREAMS}"""


def library(registry: Registry[Any]) -> dict[type, list[str]]:
    """The names of each of our own classes."""
    names = defaultdict(list)
    for name, cls in registry.classes.items():
        if cls.__module__.startswith("returnn_tf."):
            names[cls].append(name)
    return dict(sorted(names.items(), key=lambda item: (item[0].__module__, item[1])))


def description_and_example(cls: type, name: str) -> tuple[str, str]:
    """All units are used alike, and so need no example of their own."""
    description, _, example = inspect.cleandoc(vars(cls).get("__doc__") or "").partition("Example: ")
    if issubclass(cls, Cell) and not example:
        example = f'{{"class": "rec", "unit": "{name}", "from": "data", "n_out": 3}}'
    return description.strip(), textwrap.dedent(" " * len("Example: ") + example).strip()


def pages() -> dict[str, list[str]]:
    layers = [
        LAYERS_INTRODUCTION,
        _index(LAYERS),
        "## Shared options",
        *_options(SharedOptions),
        "A layer that concatenates its sources along their features also takes these:",
        *_options(InputOptions),
        *_families(LAYERS),
        "## Units",
        "The `unit` of a `rec` or `rnn_cell` layer, in any letter case. Its options go in `unit_opts`.",
        *_entries(library(CELLS)),
        "## Not supported",
        "RETURNN has these classes and units. Each is refused by name.",
        _refusals(LAYERS.refused | CELLS.refused),
    ]
    losses = [
        LOSSES_INTRODUCTION,
        ", ".join(_link(name, names) for name, names in sorted(_by_name(library(LOSSES)).items())),
        "## Options of every loss",
        *_options(Loss),
        "## The losses",
        *_entries(library(LOSSES), without=Loss),
        "## Not supported",
        "RETURNN has these losses. Each is refused by name.",
        _refusals(LOSSES.refused),
    ]
    return {"layers.md": layers, "losses.md": losses}


def _by_module(registry: Registry[Any]) -> Iterator[tuple[str, dict[type, list[str]]]]:
    for module, items in itertools.groupby(library(registry).items(), key=lambda item: item[0].__module__):
        yield module.rpartition(".")[2].replace("_", " ").capitalize(), dict(items)


def _by_name(classes: Mapping[type, list[str]]) -> dict[str, list[str]]:
    return {name: names for names in classes.values() for name in names}


def _link(name: str, names: list[str]) -> str:
    return f"[`{name}`](#{names[0]})"


def _index(registry: Registry[Any]) -> str:
    rows = [
        (family, ", ".join(itertools.starmap(_link, _by_name(classes).items())))
        for family, classes in _by_module(registry)
    ]
    return table(("Family", "Classes"), rows)


def _families(registry: Registry[Any]) -> Iterator[str]:
    for family, classes in _by_module(registry):
        yield f"## Family: {family.lower()}"
        yield from _entries(classes)


def _entries(classes: Mapping[type, list[str]], without: type | None = None) -> Iterator[str]:
    for cls, (name, *aliases) in classes.items():
        description, example = description_and_example(cls, name)
        yield f"### {name}"
        yield description + (f"\nAlso called {quoted(aliases)}." if aliases else "")
        yield from _options(cls, without)
        yield f"```python\n{example}\n```"


def _options(cls: Any, without: Any = None) -> Iterator[str]:
    hints, notes = option_types(cls), {name: note for base in cls.__mro__[::-1] for name, note in _notes(base).items()}
    rows = [
        (f"`{'from' if f.name == 'from_' else f.name}`", _type(hints[f.name]), _default(f), notes.get(f.name, ""))
        for f in dataclasses.fields(cls)
        if f.init and not (without and f.name in option_types(without))
    ]
    if rows:
        yield table(("Option", "Type", "Default", "Meaning"), rows)
    if refused := getattr(cls, "unsupported", ()):
        yield f"Not supported: {quoted(sorted(refused))}."


@functools.cache
def _notes(cls: type) -> dict[str, str]:
    """The docstrings under the fields, which Python does not keep."""
    if not cls.__module__.startswith("returnn_tf."):
        return {}
    body = next(node.body for node in _classes_in(inspect.getfile(cls)) if node.name == cls.__name__)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(note.value).split())
        for field, note in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }


@functools.cache
def _classes_in(file: str) -> list[ast.ClassDef]:
    return [node for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.ClassDef)]


def _type(hint: Any) -> str:
    choices, words = list(alternatives(hint)), []
    for word, alias in (("initializer", Init), ("axes", Axes), ("axis", Axis)):
        if all(choice in choices for choice in alternatives(alias)):
            choices = [choice for choice in choices if choice not in alternatives(alias)]
            words.append(word)
    words += [describe_type(choice) for choice in choices if choice is not type(None)]
    return re.sub(r"\b(Value|Built)\b", "layer", " or ".join(dict.fromkeys(words))).replace("'", '"')


def _default(field: dataclasses.Field[Any]) -> str:
    value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return "required" if value is dataclasses.MISSING else literal(value)


def _refusals(refused: Mapping[str, str]) -> str:
    names = defaultdict(list)
    for name, advice in sorted(refused.items()):
        names[advice].append(name)
    return table(("Names", "Advice"), [(quoted(group), advice) for advice, group in names.items()])
