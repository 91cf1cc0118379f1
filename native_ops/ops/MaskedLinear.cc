#include <stdexcept>

#include "kernels/linear.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

Linear linear_of(const Call& call) { return {call.size('*'), call.size('F'), call.size('G'), call.true_rows("mask")}; }

Weights weights_of(const Call& call) { return {call.input("w"), call.input("packed"), call.size('P')}; }

const Op pack = {
    "PackWeights",
    {{"w", TF_FLOAT, "FG"}, {"transposed", TF_BOOL, ""}},
    {{"packed", TF_FLOAT, "..."}},
    [](Call& call) {
      const bool transposed = *call.input<bool>("transposed");
      call.allocate("packed", {packed_weights_size(call.size('F'), call.size('G'), transposed)});
      pack_weights(call.size('F'), call.size('G'), call.input("w"), transposed, call.output("packed"));
    },
};

// `packed_transposed` and `log` are for the gradient.
const Op forward = {
    "MaskedLinear",
    {{"x", TF_FLOAT, "*F"},
     {"w", TF_FLOAT, "FG"},
     {"b", TF_FLOAT, "G?"},
     {"addend", TF_FLOAT, "*G?"},
     {"mask", TF_BOOL, "~?"},
     {"packed", TF_FLOAT, "P?"},
     {"packed_transposed", TF_FLOAT, "Q?"},
     {"log", TF_FLOAT, "LJ?"}},
    {{"y", TF_FLOAT, "*G", "addend"}},
    [](Call& call) {
      linear_forward(linear_of(call), call.input("x"), weights_of(call), call.input("b"), call.input("addend"),
                     call.output("y"));
    },
};

// Two gradient ops, so that TensorFlow can prune the one that nothing needs.
const Op input_gradient = {
    "MaskedLinearInputGrad",
    {{"d_y", TF_FLOAT, "*G"}, {"w", TF_FLOAT, "FG"}, {"mask", TF_BOOL, "~?"}, {"packed", TF_FLOAT, "P?"}},
    {{"d_x", TF_FLOAT, "*F"}},
    [](Call& call) { linear_input_gradient(linear_of(call), weights_of(call), call.input("d_y"), call.output("d_x")); },
};

const Op weight_gradients = {
    "MaskedLinearWeightGrad",
    {{"d_y", TF_FLOAT, "*G"}, {"x", TF_FLOAT, "*F"}, {"mask", TF_BOOL, "~?"}},
    {{"d_w", TF_FLOAT, "FG"}, {"d_b", TF_FLOAT, "G"}},
    [](Call& call) {
      linear_weight_gradients(linear_of(call), call.input("x"), call.input("d_y"), call.output("d_w"),
                              call.output("d_b"));
    },
};

// A log with no rows. Its gradient is a full one, and that gives the gradients of w and b.
const Op open_log = {
    "OpenGradientLog",
    {{"w", TF_FLOAT, "FG"}, {"b", TF_FLOAT, "G?"}},
    {{"log", TF_FLOAT, "..."}},
    [](Call& call) { call.allocate("log", {0, call.size('F') + call.size('G')}); },
};

const Op write_log = {
    "LogForWeightGrad",
    {{"d_y", TF_FLOAT, "*G"}, {"x", TF_FLOAT, "*F"}, {"mask", TF_BOOL, "~?"}},
    {{"log", TF_FLOAT, "..."}},
    [](Call& call) {
      const Linear linear = linear_of(call);
      call.allocate("log", {Index(linear.real.size()), linear.inputs + linear.outputs});
      log_rows(linear, call.input("x"), call.input("d_y"), call.output("log"));
    },
};

const Op read_log = {
    "LoggedWeightGrad",
    {{"log", TF_FLOAT, "LJ"}, {"w", TF_FLOAT, "FG"}},
    {{"d_w", TF_FLOAT, "FG"}, {"d_b", TF_FLOAT, "G"}},
    [](Call& call) {
      if (call.size('J') != call.size('F') + call.size('G'))
        throw std::invalid_argument("the log is that of another matrix.");
      logged_weight_gradients(call.size('L'), call.size('F'), call.size('G'), call.input("log"), call.output("d_w"),
                              call.output("d_b"));
    },
};

const bool registered = register_op<pack>() && register_op<forward>() && register_op<input_gradient>() &&
                        register_op<weight_gradients>() && register_op<open_log>() && register_op<write_log>() &&
                        register_op<read_log>();

}  // namespace
}  // namespace returnn_tf
