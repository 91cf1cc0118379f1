"""What config code knows as `self.network`."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from returnn_tf.compat.data import DataView
from returnn_tf.compat.reading import Run, on_beam
from returnn_tf.compat.tf1 import Tensor
from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value

if TYPE_CHECKING:
    from returnn_tf.compat.layers import AnyLayer
    from returnn_tf.compat.search import SearchChoices
    from returnn_tf.network.scope import Scope

GLOBAL_STEP = "the global step"


class NetworkView:
    def __init__(self, run: Run, scope: Scope) -> None:
        self._run, self._scope, self._config = run, scope, scope.compilation.config
        self.train_flag, self.search_flag, self.eval_flag = scope.mode.train, scope.mode.search, scope.mode.score

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"network.{name} is not supported.")

    def get_config(self) -> Any:
        return self._config

    def cond_on_train(self, fn_train: Callable[[], Any], fn_eval: Callable[[], Any]) -> Any:
        return fn_train() if self.train_flag else fn_eval()

    @property
    def global_train_step(self) -> Tensor:
        return self._run.view(GLOBAL_STEP, lambda: self._run.ctx.global_step, GLOBAL_STEP).placeholder

    @functools.cached_property
    def random(self) -> np.random.RandomState:
        return np.random.RandomState(zlib.crc32(self._run.ctx.path.encode()))

    @property
    def parent_net(self) -> NetworkView | None:
        scope = self._scope
        while scope.transparent and scope.parent:
            scope = scope.parent
        return NetworkView(self._run, scope.parent) if scope.parent else None

    def get_root_network(self) -> NetworkView:
        return self if self.parent_net is None else self.parent_net.get_root_network()

    def get_layer(self, layer_name: str) -> AnyLayer:
        from returnn_tf.compat.layers import layer_view  # which needs NetworkView

        key = (self._scope, layer_name)
        built = self._run.recall(key, lambda: self._scope.lookup_now(layer_name), f"the layer {layer_name!r}")
        return layer_view(self, layer_name, key, built.value, built)

    @property
    def layers(self) -> Mapping[str, AnyLayer]:
        return _Lazy(list(self._scope.layers), self.get_layer)

    @property
    def extern_data(self) -> _ExternData:
        declared = self._scope.compilation.extern_data
        data = _Lazy(list(declared.streams), lambda key: self.get_layer(f"data:{key}").output)
        return _ExternData(data, declared.default_input, declared.default_target)

    def is_inside_rec_layer(self) -> bool:
        return self._scope.trace is not None

    def get_rec_step_index(self) -> Tensor:
        return self.get_layer(":i").output.placeholder

    def get_rec_step_info(self) -> _StepInfo:
        return _StepInfo(self)


@dataclass(frozen=True)
class _StepInfo:
    network: NetworkView

    @property
    def step(self) -> Tensor:
        return self.network.get_rec_step_index()

    def get_end_flag(self, target_search_choices: SearchChoices | None = None) -> Tensor:
        """Which rows had ended before this step."""
        trace, beam = self.network._scope.trace, target_search_choices.beam if target_search_choices else None

        def ended() -> Value:
            if trace is None:
                raise UserError("There are end flags only in the steps of a rec layer.")
            over = ~trace.step.live[0]
            flags = over if trace.step.ended is None else ops.elementwise("logical_or", over, trace.step.ended)
            return on_beam(beam, replace(flags, live=()))

        return self.network._run.view((self.network._scope, beam, "ended"), ended, "the end flags").placeholder

    get_prev_end_flag = get_end_flag


@dataclass(frozen=True)
class _ExternData:
    data: Mapping[str, DataView]
    default_input: str
    default_target: str

    def get_data(self, name: str) -> DataView:
        return self.data[name]

    def get_default_input_data(self) -> DataView:
        return self.data[self.default_input]

    def get_default_target_data(self) -> DataView:
        return self.data[self.default_target]


@dataclass(frozen=True)
class _Lazy(Mapping[str, Any]):
    """Reading an item makes it an input of the code, so none is read ahead."""

    names: list[str]
    read: Callable[[str], Any]

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
