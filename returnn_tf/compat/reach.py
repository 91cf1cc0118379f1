"""Which names a piece of config code can reach, found without running it."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from returnn_tf.compat.importing import is_config_code
from returnn_tf.compat.modules import ROOTS

# Through these, code reads more than its sources, or makes parameters or lengths.
_WIDE_NAMES = frozenset(
    {"get_layer", "layers", "extern_data", "get_rec_step_index", "get_rec_step_info", "get_last_hidden_state"}
    | {"search_choices", "get_search_choices", "_src_common_search_choices", "select_if_needed"}
    | {"search_scores_in", "search_scores_base", "search_scores_combined"}
    | {"params", "get_variable", "Variable", "size_placeholder"}
)
_LIBRARIES = {*ROOTS, "tensorflow", "numpy", *sys.stdlib_module_names}


def reaches_past_its_sources(code: Iterable[Any], settings: Mapping[str, Any]) -> bool:
    """Whether the code must be rehearsed to learn what it reads. Strings in it may name functions in `settings`."""
    return any(map(_is_wide, _reachable(code, settings)))


def keeps_reduced_axes(code: Iterable[Any], settings: Mapping[str, Any]) -> bool:
    """Whether an axis of its result may have shrunk to size 1."""
    keywords = (names for part in _reachable(code, settings) for names in part.co_consts if isinstance(names, tuple))
    return any("keepdims" in names or "keep_dims" in names for names in keywords)


def _reachable(code: Iterable[Any], settings: Mapping[str, Any]) -> list[CodeType]:
    pending, seen = list(code), {}
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, CodeType):
            pending += _named_in(item, settings)
        elif isinstance(item, FunctionType) and is_config_code(item.__module__ or "", Path(item.__code__.co_filename)):
            pending += [*_named_in(item.__code__, item.__globals__), item.__code__, *_bound_values(item)]
        else:
            pending += _parts_of(item)
    return [item for item in seen.values() if isinstance(item, CodeType)]


def _is_wide(code: CodeType) -> bool:
    if not _WIDE_NAMES.isdisjoint(code.co_names):
        return True
    # A module that is imported late cannot be looked into, so it may do anything with the layer.
    imports = (op.argval.partition(".")[0] for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
    return not {"self", "layer", "network"}.isdisjoint(code.co_varnames) and not _LIBRARIES.issuperset(imports)


def _named_in(code: CodeType, scope: Mapping[str, Any]) -> Iterator[Any]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (inner, *_named_in(inner, scope))
    for name in (*code.co_names, *(text for text in code.co_consts if isinstance(text, str))):
        yield (found := scope.get(name))
        if isinstance(found, ModuleType):
            yield from map(vars(found).get, code.co_names)


def _bound_values(function: FunctionType) -> Iterator[Any]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _parts_of(item: Any) -> list[Any]:
    if isinstance(item, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, (staticmethod, classmethod)):
        return [item.__func__]
    if inspect.ismethod(item):
        return [item.__func__, type(item.__self__)]
    if isinstance(item, type):
        return [member for base in item.__mro__ for member in vars(base).values()]
    return [type(item)] if callable(item) else []
