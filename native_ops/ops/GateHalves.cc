#include <stdexcept>

#include "kernels/activation.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

Index half_width(const Call& call) {
  if (call.size('W') % 2 != 0) throw std::invalid_argument("x must have two halves.");
  return call.size('W') / 2;
}

const Op forward = {
    "GateHalves",
    {{"x", TF_FLOAT, "*W"}},
    {{"y", TF_FLOAT, "..."}},
    [](Call& call) {
      Shape shape = call.shape("x");
      shape.back() = half_width(call);
      call.allocate("y", shape);
      gate(call.size('*'), shape.back(), call.input("x"), call.output("y"));
    },
};

const Op gradient = {
    "GateHalvesGrad",
    {{"x", TF_FLOAT, "*W"}, {"d_y", TF_FLOAT, "*F"}},
    {{"d_x", TF_FLOAT, "*W", "x"}},
    [](Call& call) {
      if (half_width(call) != call.size('F')) throw std::invalid_argument("d_y must be half as wide as x.");
      gate_gradient(call.size('*'), call.size('F'), call.input("x"), call.input("d_y"), call.output("d_x"));
    },
};

const bool registered = register_op<forward>() && register_op<gradient>();

}  // namespace
}  // namespace returnn_tf
