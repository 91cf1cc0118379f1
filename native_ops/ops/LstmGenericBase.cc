#include "ops/lstm_inputs.h"

namespace returnn_tf {
namespace {

const Op op = {
    "LstmGenericBase",
    {{"z", TF_FLOAT, "TBG"}, {"v_h", TF_FLOAT, "NG"}, {"c", TF_FLOAT, "BN"}, {"i", TF_FLOAT, "TB"}},
    {{"y", TF_FLOAT, "TBN"}, {"h", TF_FLOAT, "TBG"}, {"d", TF_FLOAT, "BN"}},
    [](Call& call) {
      legacy_lstm_forward(legacy_lstm_of(call), call.input("z"), call.output("y"), call.output("h"), call.output("d"));
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
