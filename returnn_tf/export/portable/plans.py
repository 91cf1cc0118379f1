"""The three kinds of export. Each has its functions, and knows how to check them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from returnn_tf.config import Config
from returnn_tf.engine.machine import Machine, TrainedModel
from returnn_tf.export.portable import verification
from returnn_tf.export.portable.decoding import decoder_functions
from returnn_tf.export.portable.function import Arrays, Call, Function, function_of, layer_results
from returnn_tf.export.streaming import chunk_function
from returnn_tf.graph.primitives.sources import Stream
from returnn_tf.graph.program import Program
from returnn_tf.network import Mode, Network, compile_network
from returnn_tf.network.decoder import compile_decoder
from returnn_tf.startup import start_tensorflow


class Plan(ABC):
    network: Network
    functions: Mapping[str, Function]
    entry: Function  # takes a batch of whole sequences

    @property
    def streams(self) -> list[str]:
        return list(dict.fromkeys(op.key for op in self.entry.inputs.values() if isinstance(op, Stream)))

    def load(self, trained: TrainedModel) -> Machine:
        names = {name for function in (self.entry, *self.functions.values()) for name in function.parameters}
        parameters = {name: info.value for name, info in self.network.parameters.items() if name in names}
        return trained.load(self.network, Program(dict(parameters.items())))

    @abstractmethod
    def reference(self, machine: Machine) -> Call:
        """Our own results for the inputs of `entry`."""

    @abstractmethod
    def difference(self, calls: Mapping[str, Call], inputs: Arrays, wanted: Arrays) -> float:
        """Raises Mismatch if the loaded functions give something else."""


class Whole(Plan):
    def __init__(self, config: Config, layers: Sequence[str], *, search: bool) -> None:
        self.network = compile_network(config, Mode(search=search), outputs=layers)
        results = layer_results(self.network, layers)
        self.entry = function_of(self.network, {name: x.wire for name, x in results.items()}, layers[0])
        self.functions, self._program = {"model": self.entry}, Program(dict(results.items()))

    def reference(self, machine: Machine) -> Call:
        runner, declared = machine.runner(self._program), self.network.extern_data.streams

        def call(inputs: Arrays) -> Arrays:
            data, by_dim = {}, {}
            for name, op in self.entry.inputs.items():
                assert isinstance(op, Stream)
                if op.axis is None:
                    data[op.key] = inputs[name]
                else:
                    by_dim[declared[op.key].data.own_axes[op.axis]] = inputs[name]
            rows = len(next(iter(inputs.values())))
            # A stream that only tells the size of the batch has no lengths, but the runner compares those of twins.
            lengths = {
                key: {axis: by_dim.get(dim, np.zeros(rows)) for axis, dim in enumerate(stream.data.own_axes)}
                for key, stream in declared.items()
            }
            return runner(data, lengths, [f"row {row}" for row in range(rows)])

        return call

    def difference(self, calls: Mapping[str, Call], inputs: Arrays, wanted: Arrays) -> float:
        return verification.difference(calls["model"](inputs), wanted)


class Chunked(Whole):
    def __init__(self, config: Config, layers: Sequence[str], *, search: bool) -> None:
        super().__init__(config, layers, search=search)
        self.functions = {"chunk": chunk_function(self.network, layers)}

    def difference(self, calls: Mapping[str, Call], inputs: Arrays, wanted: Arrays) -> float:
        function, call = self.functions["chunk"], calls["chunk"]
        joined = (verification.in_chunks(function, call, inputs, size, wanted) for size in verification.CHUNK_SIZES)
        return max(verification.difference(got, wanted) for got in joined)


class Stepwise(Plan):
    def __init__(self, config: Config, layer: str) -> None:
        self._config = config
        self.network, decoder = compile_decoder(config, layer)
        self.functions = decoder_functions(self.network, decoder, layer)
        self.entry = self.functions["start"]

    def reference(self, machine: Machine) -> Call:
        from returnn_tf.export.portable.tracing import caller, traced

        variables, native_ops = machine.model.variables, start_tensorflow(self._config)
        ours = {name: caller(f, traced(f, variables, native_ops)) for name, f in self.functions.items()}
        return lambda inputs: verification.decoded(self.functions, ours, inputs)

    def difference(self, calls: Mapping[str, Call], inputs: Arrays, wanted: Arrays) -> float:
        return verification.difference(verification.decoded(self.functions, calls, inputs), wanted)
