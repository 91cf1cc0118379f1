#include "kernels/contraction.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

std::vector<int> labels_of(const Call& call, const char* name) {
  return {call.input<int32_t>(name), call.input<int32_t>(name) + call.shape(name)[0]};
}

const Op op = {
    "Contract",
    {{"a", TF_FLOAT, "..."},
     {"b", TF_FLOAT, "..."},
     {"a_labels", TF_INT32, "A"},
     {"b_labels", TF_INT32, "B"},
     {"c_labels", TF_INT32, "C"}},
    {{"c", TF_FLOAT, "..."}},
    [](Call& call) {
      const Labelled a = {call.shape("a"), labels_of(call, "a_labels")},
                     b = {call.shape("b"), labels_of(call, "b_labels")};
      const Labelled c = {contracted_shape(a, b, labels_of(call, "c_labels")), labels_of(call, "c_labels")};
      call.allocate("c", c.shape);
      contract(call.input("a"), a, call.input("b"), b, call.output("c"), c);
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
