#include "kernels/activation.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

const Op forward = {
    "Activate",
    {{"x", TF_FLOAT, "*"}, {"kind", TF_INT32, ""}},
    {{"y", TF_FLOAT, "*", "x"}},
    [](Call& call) { activate(*call.input<Activation>("kind"), call.size('*'), call.input("x"), call.output("y")); },
};

// An op of its own, since its gradient needs x, where the others need y.
const Op swish = {
    "ActivateSwish",
    {{"x", TF_FLOAT, "*"}},
    {{"y", TF_FLOAT, "*", "x"}},
    [](Call& call) { activate(Activation::kSwish, call.size('*'), call.input("x"), call.output("y")); },
};

const Op gradient = {
    "ActivateGrad",
    {{"seen", TF_FLOAT, "*"}, {"d_y", TF_FLOAT, "*"}, {"kind", TF_INT32, ""}},
    {{"d_x", TF_FLOAT, "*", "d_y"}},
    [](Call& call) {
      activation_gradient(*call.input<Activation>("kind"), call.size('*'), call.input("seen"), call.input("d_y"),
                          call.output("d_x"));
    },
};

const bool registered = register_op<forward>() && register_op<swish>() && register_op<gradient>();

}  // namespace
}  // namespace returnn_tf
