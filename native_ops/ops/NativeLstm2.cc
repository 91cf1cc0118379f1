#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

const Op op = {
    "NativeLstm2",
    lstm_inputs_and({}),
    {{"y", TF_FLOAT, "TBN"}, {"c", TF_FLOAT, "TBN"}, {"h", TF_FLOAT, "TBG", "x"}, {"d", TF_FLOAT, "BN"}},
    [](Call& call) {
      lstm_forward(lstm_of(call), call.input("x"), {call.output("y"), call.output("c"), call.output("h")},
                   call.output("d"));
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
