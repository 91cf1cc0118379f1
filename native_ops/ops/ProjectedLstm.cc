#include "kernels/linear.h"
#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

const Op pack = {
    "PackRecurrentWeights",
    {{"w", TF_FLOAT, "NG"}},
    {{"packed", TF_FLOAT, "..."}},
    [](Call& call) {
      call.allocate("packed", {packed_recurrent_size(units_of(call))});
      pack_recurrent_weights(call.size('N'), call.input("w"), call.output("packed"));
    },
};

// Both weights are packed. The first two axes of x are T and B, in either order.
const Op forward = {
    "ProjectedLstm",
    {{"x", TF_FLOAT, "XYF"},
     {"is_batch_major", TF_BOOL, ""},
     {"w_in", TF_FLOAT, "P"},
     {"b", TF_FLOAT, "G?"},
     {"w", TF_FLOAT, "Q"},
     {"y0", TF_FLOAT, "BN"},
     {"c0", TF_FLOAT, "BN"},
     {"i", TF_FLOAT, "TB"},
     {"step", TF_INT32, ""}},
    {{"y", TF_FLOAT, "TBN"}, {"d", TF_FLOAT, "BN"}},
    [](Call& call) {
      const Projection input = {call.size('F'), call.input("x"), *call.input<bool>("is_batch_major"),
                                call.input("w_in"), call.input("b")};
      const char* axes = input.is_batch_major ? "BT" : "TB";
      if (call.size('X') != call.size(axes[0]) || call.size('Y') != call.size(axes[1])) {
        throw std::invalid_argument("x must have the frames of the mask.");
      }
      const Index n = input.b ? units_of(call) : call.size('N');
      if (call.size('P') != packed_weights_size(input.width, 4 * n, false) ||
          call.size('Q') != packed_recurrent_size(n)) {
        throw std::invalid_argument("the packed weights are those of another matrix.");
      }
      const Lstm lstm = {call.size('T'),
                         call.size('B'),
                         n,
                         call.input("w"),
                         call.input("y0"),
                         call.input("c0"),
                         call.input("i"),
                         0,
                         *call.input<int32_t>("step")};
      projected_lstm(lstm, input, call.output("y"), call.output("d"));
    },
};

const bool registered = register_op<pack>() && register_op<forward>();

}  // namespace
}  // namespace returnn_tf
