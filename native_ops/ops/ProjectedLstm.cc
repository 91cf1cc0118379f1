#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

const Op op = {
    "ProjectedLstm",
    {{"x", TF_FLOAT, "..."},
     {"is_batch_major", TF_BOOL, ""},
     {"w_in", TF_FLOAT, "FG"},
     {"b", TF_FLOAT, "G?"},
     {"w", TF_FLOAT, "NG"},
     {"y0", TF_FLOAT, "BN"},
     {"c0", TF_FLOAT, "BN"},
     {"i", TF_FLOAT, "TB"},
     {"start", TF_INT32, ""},
     {"step", TF_INT32, ""}},
    {{"y", TF_FLOAT, "TBN"}, {"d", TF_FLOAT, "BN"}},
    [](Call& call) {
      const Projection input = {call.size('F'), call.input("x"), *call.input<bool>("is_batch_major"),
                                call.input("w_in"), call.input("b")};
      const char* axes = input.is_batch_major ? "BT" : "TB";
      if (call.shape("x") != Shape{call.size(axes[0]), call.size(axes[1]), input.width}) {
        throw std::invalid_argument("x must have the frames of the mask, and a feature for each row of w_in.");
      }
      projected_lstm(lstm_of(call), input, call.output("y"), call.output("d"));
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
