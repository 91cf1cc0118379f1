#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

const Op op = {
    "GradOfNativeLstm2",
    lstm_inputs_and({{"y", TF_FLOAT, "TBN"},
                     {"c", TF_FLOAT, "TBN"},
                     {"h", TF_FLOAT, "TBG"},
                     {"d_y", TF_FLOAT, "TBN"},
                     {"d_d", TF_FLOAT, "BN"}}),
    {{"out_x", TF_FLOAT, "TBG"}, {"out_w", TF_FLOAT, "NG"}, {"out_y0", TF_FLOAT, "BN"}, {"out_c0", TF_FLOAT, "BN"}},
    [](Call& call) {
      lstm_backward(lstm_of(call), {call.input("y"), call.input("c"), call.input("h")}, call.input("d_y"),
                    call.input("d_d"),
                    {call.output("out_x"), call.output("out_w"), call.output("out_y0"), call.output("out_c0")});
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
