#include <algorithm>

#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

const Op op = {
    "GradOfLstmGenericBase",
    {{"v_h", TF_FLOAT, "NG"},
     {"c", TF_FLOAT, "BN"},
     {"i", TF_FLOAT, "TB"},
     {"y", TF_FLOAT, "TBN"},
     {"h", TF_FLOAT, "TBG"},
     {"d_y", TF_FLOAT, "TBN"},
     {"d_d", TF_FLOAT, "BN"}},
    {{"z", TF_FLOAT, "TBG"}, {"out_v_h", TF_FLOAT, "NG"}, {"out_c", TF_FLOAT, "BN"}, {"dummy_out_1", TF_FLOAT, "BN"}},
    [](Call& call) {
      legacy_lstm_backward(legacy_lstm_of(call), call.input("y"), call.input("h"), call.input("d_y"), call.input("d_d"),
                           call.output("z"), call.output("out_v_h"), call.output("out_c"));
      std::fill_n(call.output("dummy_out_1"), call.size('B') * call.size('N'), 0.0f);
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
