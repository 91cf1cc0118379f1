#include "kernels/edit_distance.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

const Op op = {
    "PaddedEditDistance",
    {{"a", TF_INT32, "BM"}, {"a_counts", TF_INT32, "B"}, {"b", TF_INT32, "BN"}, {"b_counts", TF_INT32, "B"}},
    {{"distances", TF_INT32, "B"}},
    [](Call& call) {
      edit_distance({call.size('B'), call.size('M'), call.input<int32_t>("a"), call.input<int32_t>("a_counts")},
                    {call.size('B'), call.size('N'), call.input<int32_t>("b"), call.input<int32_t>("b_counts")},
                    call.output<int32_t>("distances"));
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
