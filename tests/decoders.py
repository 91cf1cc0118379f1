"""Networks whose rec layer "output" a decoder can run. The layer "prob" of each unit gives the choice its input."""

import numpy as np
from harness import Net, linear

LABELLED = {"data": {"dim": 6}, "classes": {"dim": 4, "sparse": True}}
CHOICE = {"class": "choice", "from": "prob", "target": "classes", "beam_size": 3, "initial_output": 2}
END = {"class": "compare", "from": "output", "value": 0}


def lstm(source, n_out=3, **options):
    return {"class": "rec", "unit": "nativelstm2", "from": source, "n_out": n_out, **options}


def prob(*sources):
    return {"class": "softmax", "from": list(sources), "target": "classes", "loss": "ce", "is_output_layer": True}


def attention(query, *others):
    return {
        "query": linear(query, 5),
        "match": {"class": "combine", "kind": "add", "from": ["base:keys", "query", *others]},
        "energy": linear("squashed", 1),
        "squashed": {"class": "activation", "activation": "tanh", "from": "match"},
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "context": {"class": "generic_attention", "weights": "weights", "base": "base:encoder", "auto_squeeze": True},
    }


def network(unit, source=(), **options):
    return {
        "encoder": lstm("data", direction=-1),
        "keys": linear("encoder", 5),
        "output": {"class": "rec", "from": source, "target": "classes", "unit": {"output": CHOICE, **unit}, **options},
    }


DECODERS = {
    "attention": network(
        {
            "state": lstm(["prev:embed", "prev:context"]),
            **attention("state", "feedback"),
            "feedback": linear("prev:coverage", 5),
            "coverage": {
                "class": "combine",
                "kind": "add",
                "from": ["prev:coverage", "weights"],
                "out_type": {"dim": 1, "shape": (None, 1)},
            },
            "prob": prob("state", "context"),
            "embed": linear("output", 4, initial_output=0.5),
            "end": END,
        },
        max_seq_len="max_len_from('base:encoder')",
    ),
    "state after the label": network(
        {
            **attention("prev:state"),
            "prob": prob("prev:state", "context"),
            "embed": linear("output", 4),
            "state": {"class": "rnn_cell", "unit": "standardlstm", "from": ["embed", "context"], "n_out": 3},
        }
    ),
    "transformer": network(
        {
            "embed": linear("prev:output", 4),
            "placed": {"class": "positional_encoding", "from": "embed", "add_to_input": True},
            "self": {
                "class": "self_attention",
                "from": "placed",
                "num_heads": 2,
                "total_key_dim": 4,
                "n_out": 4,
                "attention_left_only": True,
            },
            **attention("self"),
            "prob": prob("self", "context"),
            "end": END,
        }
    ),
    "transducer": network(
        {
            "history": {
                "class": "masked_computation",
                "from": "prev:output",
                "mask": "prev:emitted",
                "unit": {
                    "class": "subnetwork",
                    "from": "data",
                    "subnetwork": {"embed": linear("data", 4), "output": lstm("embed")},
                },
            },
            "prob": prob("data:source", "history"),
            "emitted": {"class": "compare", "kind": "not_equal", "from": "output", "value": 0, "initial_output": True},
        },
        "encoder",
    ),
    "feed-forward transducer": network(
        {"embed": linear("prev:output", 4), "prob": prob("data:source", "embed")}, "encoder"
    ),
}
UNUSUAL_DECODERS = {
    "two choices": network(
        {
            "first_prob": prob("data:source", "prev:state"),
            "first": {**CHOICE, "from": "first_prob"},
            "embed": linear("first", 3),
            "prob": prob("embed", "prev:state"),
            "state": lstm(["embed", "first_prob"]),
        },
        "encoder",
    ),
    "a loop in the step": network(
        {
            "embed": linear("output", 3),
            "mixed": {"class": "combine", "kind": "add", "from": ["base:encoder", "embed", "prob_of_3"]},
            "prob_of_3": linear("prob", 3),
            "reread": {"class": "rec", "unit": "gru", "from": "mixed", "n_out": 2},
            "summary": {"class": "reduce", "from": "reread", "mode": "mean", "axis": "T", "n_out": 2},
            "prob": prob("prev:summary"),
        }
    ),
}


def teacher_forced(name):
    """The net, two sequences, and for each the log probabilities of all steps along its labels."""
    net = Net((DECODERS | UNUSUAL_DECODERS)[name], LABELLED, layer="output/prob", eager=True)
    sequences = net.sequences([5, 4])
    for sequence, labels in zip(sequences, ([1, 3, 0, 2, 1], [3, 0, 1, 2]), strict=True):
        sequence["classes"] = np.array(labels, np.int32)
    return net, sequences, [np.log(each) for each in net.forward(sequences)]
