"""The typed graph, in two levels.

Below are `node` and the primitives: dense tensors with named axes, which know nothing of padding or beams.
Above are `value` and `ops`, which layers use: they track lengths and beams, and spell out masks and reordering
as primitives. Passes and the backend see the lower level only.
"""
