#include "kernels/linear.h"
#include "kernels/lstm_steps.h"
#include "kernels/projected_lstm.h"
#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

// The first two axes of x are T and B, in either order.
std::vector<Argument> inputs(const char* w_in_axes, const char* w_axes, std::vector<Argument> more = {}) {
  more.insert(more.begin(), {{"x", TF_FLOAT, "XYF"},
                             {"is_batch_major", TF_BOOL, ""},
                             {"w_in", TF_FLOAT, w_in_axes},
                             {"b", TF_FLOAT, "G?"},
                             {"w", TF_FLOAT, w_axes},
                             {"y0", TF_FLOAT, "BN"},
                             {"c0", TF_FLOAT, "BN"},
                             {"i", TF_FLOAT, "TB"},
                             {"step", TF_INT32, ""}});
  return more;
}

Projection projection_of(const Call& call) {
  const bool is_batch_major = *call.input<bool>("is_batch_major");
  const char* axes = is_batch_major ? "BT" : "TB";
  if (call.size('X') != call.size(axes[0]) || call.size('Y') != call.size(axes[1])) {
    throw std::invalid_argument("x must have the frames of the mask.");
  }
  return {call.size('F'), call.input("x"), is_batch_major, call.input("w_in"), call.input("b")};
}

Lstm recurrence_of(const Call& call, Index units) {
  const float *w = call.input("w"), *y0 = call.input("y0"), *c0 = call.input("c0"), *mask = call.input("i");
  return {call.size('T'), call.size('B'), units, w, y0, c0, mask, 0, *call.input<int32_t>("step")};
}

Lstm taped_recurrence_of(const Call& call) {
  const Lstm lstm = recurrence_of(call, units_of(call));
  if (call.size('R') != real_frames(lstm)) throw std::invalid_argument("the tape is that of another mask.");
  return lstm;
}

const Op pack = {
    "PackRecurrentWeights",
    {{"w", TF_FLOAT, "NG"}},
    {{"packed", TF_FLOAT, "..."}},
    [](Call& call) {
      call.allocate("packed", {packed_recurrent_size(units_of(call))});
      Team team;
      pack_recurrent_weights(team, call.size('N'), call.input("w"), call.output("packed"));
    },
};

// Both weights are packed.
const Op forward = {
    "ProjectedLstm",
    inputs("P", "Q"),
    {{"y", TF_FLOAT, "TBN"}, {"d", TF_FLOAT, "BN"}},
    [](Call& call) {
      const Projection input = projection_of(call);
      const Index n = input.b ? units_of(call) : call.size('N');
      if (call.size('P') != packed_weights_size(input.width, kGates * n, false) ||
          call.size('Q') != packed_recurrent_size(n)) {
        throw std::invalid_argument("the packed weights are those of another matrix.");
      }
      projected_lstm(recurrence_of(call, n), input, call.output("y"), call.output("d"));
    },
};

const Op taped = {
    "TapedLstm",
    inputs("FG", "NG"),
    {{"y", TF_FLOAT, "TBN"}, {"d", TF_FLOAT, "BN"}, {"gates", TF_FLOAT, "..."}, {"c", TF_FLOAT, "..."}},
    [](Call& call) {
      const Projection input = projection_of(call);
      const Lstm lstm = recurrence_of(call, units_of(call));
      const Index rows = real_frames(lstm);
      call.allocate("gates", {rows, kGates * lstm.units});
      call.allocate("c", {rows, lstm.units});
      taped_lstm(lstm, input, call.output("y"), call.output("d"), {call.output("gates"), call.output("c")});
    },
};

const Op gradients = {
    "TapedLstmGrad",
    inputs("FG", "NG",
           {{"y", TF_FLOAT, "TBN"},
            {"gates", TF_FLOAT, "RG"},
            {"c", TF_FLOAT, "RN"},
            {"d_y", TF_FLOAT, "TBN"},
            {"d_d", TF_FLOAT, "BN"}}),
    {{"d_terms", TF_FLOAT, "RG", "gates"},
     {"d_w_in", TF_FLOAT, "FG"},
     {"d_b", TF_FLOAT, "G"},
     {"d_w", TF_FLOAT, "NG"},
     {"d_y0", TF_FLOAT, "BN"},
     {"d_c0", TF_FLOAT, "BN"}},
    [](Call& call) {
      taped_lstm_backward(taped_recurrence_of(call), projection_of(call), call.input("y"),
                          {call.input("gates"), call.input("c")}, call.input("d_y"), call.input("d_d"),
                          {call.output("d_terms"), call.output("d_w_in"), call.output("d_b"), call.output("d_w"),
                           call.output("d_y0"), call.output("d_c0")});
    },
};

// An op of its own, which TensorFlow prunes for the first layer.
const Op input_gradient = {
    "TapedLstmInputGrad",
    inputs("FG", "NG", {{"d_terms", TF_FLOAT, "RG"}}),
    {{"d_x", TF_FLOAT, "XYF"}},
    [](Call& call) {
      taped_lstm_input_gradient(taped_recurrence_of(call), projection_of(call), call.input("d_terms"),
                                call.output("d_x"));
    },
};

const bool registered = register_op<pack>() && register_op<forward>() && register_op<taped>() &&
                        register_op<gradients>() && register_op<input_gradient>();

}  // namespace
}  // namespace returnn_tf
