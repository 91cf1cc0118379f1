#include "kernels/layer_norm.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

LayerNorm norm_of(const Call& call) {
  return {call.size('*'), call.size('F'), call.input("x"), call.input("scale"), *call.input("epsilon")};
}

const Op forward = {
    "RowNorm",
    {{"x", TF_FLOAT, "*F"}, {"scale", TF_FLOAT, "F"}, {"bias", TF_FLOAT, "F"}, {"epsilon", TF_FLOAT, ""}},
    {{"y", TF_FLOAT, "*F", "x"}},
    [](Call& call) { layer_norm(norm_of(call), call.input("bias"), call.output("y")); },
};

const Op gradients = {
    "RowNormGrad",
    {{"x", TF_FLOAT, "*F"}, {"scale", TF_FLOAT, "F"}, {"epsilon", TF_FLOAT, ""}, {"d_y", TF_FLOAT, "*F"}},
    {{"d_x", TF_FLOAT, "*F", "d_y"}, {"d_scale", TF_FLOAT, "F"}, {"d_bias", TF_FLOAT, "F"}},
    [](Call& call) {
      layer_norm_gradients(norm_of(call), call.input("d_y"), call.output("d_x"), call.output("d_scale"),
                           call.output("d_bias"));
    },
};

const bool registered = register_op<forward>() && register_op<gradients>();

}  // namespace
}  // namespace returnn_tf
