"""The three kinds of export. Each has its functions, and knows how to check them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from returnn_tf.config import Config
from returnn_tf.engine.machine import Machine
from returnn_tf.export.portable import verification
from returnn_tf.export.portable.decoding import decoder_functions
from returnn_tf.export.portable.function import Arrays, Call, Function, function_of, layer_results
from returnn_tf.export.streaming import chunk_function
from returnn_tf.graph.primitives.sources import Stream
from returnn_tf.graph.program import Program
from returnn_tf.graph.value import Value
from returnn_tf.network import Mode, Network, compile_network
from returnn_tf.network.decoder import compile_decoder
from returnn_tf.startup import start_tensorflow


class Plan:
    network: Network
    functions: Mapping[str, Function]
    entry: Function  # takes a batch of whole sequences
    program: Program  # reads all parameters that the functions read

    def reference(self, machine: Machine) -> Call:
        """Our own results for the inputs of `entry`."""
        raise NotImplementedError

    def difference(self, calls: Mapping[str, Call], inputs: Arrays, wanted: Arrays) -> float:
        """Raises Mismatch if the loaded functions give something else."""
        raise NotImplementedError


class Whole(Plan):
    def __init__(self, config: Config, layers: Sequence[str], *, search: bool) -> None:
        self.network = compile_network(config, Mode(search=search), outputs=layers)
        results = layer_results(self.network, layers)
        self.entry = function_of(self.network, {name: x.wire for name, x in results.items()})
        self.functions, self.program = {"model": self.entry}, Program(dict(results.items()))

    def reference(self, machine: Machine) -> Call:
        runner = machine.runner(self.program)

        def call(inputs: Arrays) -> Arrays:
            streams = [(op, inputs[name]) for name, op in self.entry.inputs.items() if isinstance(op, Stream)]
            data = {op.key: array for op, array in streams if op.axis is None}
            lengths = {
                op.key: {o.axis: x for o, x in streams if o.key == op.key and o.axis is not None} for op, _ in streams
            }
            return runner(data, lengths, [f"row {row}" for row in range(len(streams[0][1]))])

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
        outputs = {(name, key): x for name, function in self.functions.items() for key, x in function.outputs.items()}
        self.program = Program({key: Value(wire) for key, wire in outputs.items()})

    def reference(self, machine: Machine) -> Call:
        from returnn_tf.export.portable.tracing import caller, traced

        variables, native_ops = machine.model.variables, start_tensorflow(self._config)
        ours = {name: caller(f, traced(f, variables, native_ops)) for name, f in self.functions.items()}
        return lambda inputs: verification.decoded(self.functions, ours, inputs)

    def difference(self, calls: Mapping[str, Call], inputs: Arrays, wanted: Arrays) -> float:
        return verification.difference(verification.decoded(self.functions, calls, inputs), wanted)
