#include <stdexcept>

#include "kernels/lstm_gates.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

LstmStep step_of(const Call& call) {
  if (call.size('G') % 4 != 0 || call.size('G') / 4 != call.size('N')) {
    throw std::invalid_argument("there must be four gates for each unit.");
  }
  return {call.size('*'), call.size('N'), call.input("previous_c")};
}

const Op forward = {
    "LstmGates",
    {{"terms", TF_FLOAT, "*G"}, {"previous_c", TF_FLOAT, "*N"}},
    {{"y", TF_FLOAT, "*N"}, {"c", TF_FLOAT, "*N"}, {"gates", TF_FLOAT, "*G", "terms"}},
    [](Call& call) {
      lstm_gates(step_of(call), call.input("terms"), call.output("gates"), call.output("y"), call.output("c"));
    },
};

const Op gradients = {
    "LstmGatesGrad",
    {{"previous_c", TF_FLOAT, "*N"},
     {"gates", TF_FLOAT, "*G"},
     {"c", TF_FLOAT, "*N"},
     {"d_y", TF_FLOAT, "*N"},
     {"d_c", TF_FLOAT, "*N"}},
    {{"d_terms", TF_FLOAT, "*G"}, {"d_previous_c", TF_FLOAT, "*N", "d_c"}},
    [](Call& call) {
      lstm_gates_gradients(step_of(call), call.input("gates"), call.input("c"), call.input("d_y"), call.input("d_c"),
                           call.output("d_terms"), call.output("d_previous_c"));
    },
};

const bool registered = register_op<forward>() && register_op<gradients>();

}  // namespace
}  // namespace returnn_tf
