#include "kernels/linear.h"
#include "kernels/lstm_steps.h"
#include "kernels/projected_lstm.h"
#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

// The first two axes of x are T and B, in either order. A frame is real unless the mask `i` or `lengths` says
// otherwise. An initial state has a row for each sequence, or one for all.
std::vector<Argument> inputs(const char* w_in_axes, const char* w_axes, std::vector<Argument> more = {}) {
  more.insert(more.begin(), {{"x", TF_FLOAT, "XYF"},
                             {"is_batch_major", TF_BOOL, ""},
                             {"w_in", TF_FLOAT, w_in_axes},
                             {"b", TF_FLOAT, "G?"},
                             {"w", TF_FLOAT, w_axes},
                             {"y0", TF_FLOAT, "HN"},
                             {"c0", TF_FLOAT, "CN"},
                             {"i", TF_FLOAT, "TB?"},
                             {"lengths", TF_INT32, "B?"},
                             {"step", TF_INT32, ""}});
  return more;
}

// What the kernels take, from the `inputs`. It spells out the mask and the states: TensorFlow would need a dozen ops
// for that, each of which finds its code pushed out of the caches.
class Operands {
 public:
  Operands(Call& call, Index units) {
    const bool is_batch_major = *call.input<bool>("is_batch_major");
    call.learn("x", is_batch_major ? "BTF" : "TBF");
    input = {call.size('F'), call.input("x"), is_batch_major, call.input("w_in"), call.input("b")};
    const float *y0 = state(call, "y0", y0_), *c0 = state(call, "c0", c0_);
    lstm = {
        call.size('T'), call.size('B'), units, call.input("w"), y0, c0, mask(call), 0, *call.input<int32_t>("step")};
  }
  Operands(const Operands&) = delete;

  Projection input;
  Lstm lstm;

 private:
  static const float* state(Call& call, const char* name, std::vector<float>& repeated) {
    const float* given = call.input(name);
    if (call.shape(name)[0] != 1) {
      call.learn(name, "BN");
      return given;
    }
    const Index batch = call.size('B'), units = call.size('N');
    repeated.reserve(batch * units);
    for (Index b = 0; b < batch; ++b) repeated.insert(repeated.end(), given, given + units);
    return repeated.data();
  }

  const float* mask(const Call& call) {
    const Index frames = call.size('T'), batch = call.size('B');
    mask_.assign(frames * batch, 1.0f);
    if (const float* given = call.input("i")) std::copy_n(given, mask_.size(), mask_.begin());
    const int32_t* lengths = call.input<int32_t>("lengths");
    for (Index b = 0; lengths && b < batch; ++b) {
      for (Index t = std::max(lengths[b], 0); t < frames; ++t) mask_[t * batch + b] = 0;
    }
    return mask_.data();
  }

  std::vector<float> y0_, c0_, mask_;
};

void check_tape(const Call& call, const Lstm& lstm) {
  if (call.size('R') != real_frames(lstm)) throw std::invalid_argument("the tape is that of another mask.");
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
      const Index n = call.input("b") ? units_of(call) : call.size('N');
      if (call.size('P') != packed_weights_size(call.size('F'), kGates * n, false) ||
          call.size('Q') != packed_recurrent_size(n)) {
        throw std::invalid_argument("the packed weights are those of another matrix.");
      }
      const Operands all(call, n);
      projected_lstm(all.lstm, all.input, call.output("y"), call.output("d"));
    },
};

const Op taped = {
    "TapedLstm",
    inputs("FG", "NG"),
    {{"y", TF_FLOAT, "TBN"}, {"d", TF_FLOAT, "BN"}, {"gates", TF_FLOAT, "..."}, {"c", TF_FLOAT, "..."}},
    [](Call& call) {
      const Operands all(call, units_of(call));
      const Index rows = real_frames(all.lstm);
      call.allocate("gates", {rows, kGates * all.lstm.units});
      call.allocate("c", {rows, all.lstm.units});
      taped_lstm(all.lstm, all.input, call.output("y"), call.output("d"), {call.output("gates"), call.output("c")});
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
      const Operands all(call, units_of(call));
      check_tape(call, all.lstm);
      taped_lstm_backward(all.lstm, all.input, call.input("y"), {call.input("gates"), call.input("c")},
                          call.input("d_y"), call.input("d_d"),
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
      const Operands all(call, units_of(call));
      check_tape(call, all.lstm);
      taped_lstm_input_gradient(all.lstm, all.input, call.input("d_terms"), call.output("d_x"));
    },
};

const bool registered = register_op<pack>() && register_op<forward>() && register_op<taped>() &&
                        register_op<gradients>() && register_op<input_gradient>();

}  // namespace
}  // namespace returnn_tf
