#include "kernels/ctc.h"

#include "ops/op.h"

namespace returnn_tf {
namespace {

const std::vector<Argument> inputs = {
    {"log_probs", TF_FLOAT, "BTV"},  {"frames", TF_INT32, "B"}, {"labels", TF_INT32, "BU"},
    {"label_counts", TF_INT32, "B"}, {"blank", TF_INT32, ""},   {"label_loop", TF_BOOL, ""},
};

Ctc ctc_of(const Call& call) {
  const Sequences targets = {call.size('B'), call.size('U'), call.input<int32_t>("labels"),
                             call.input<int32_t>("label_counts")};
  return {call.size('T'),
          call.size('V'),
          call.input("log_probs"),
          call.input<int32_t>("frames"),
          targets,
          *call.input<int32_t>("blank"),
          *call.input<bool>("label_loop")};
}

const Op loss = {
    "CtcFullSum",
    inputs,
    {{"loss", TF_FLOAT, "B"}, {"occupancy", TF_FLOAT, "BTV"}, {"alignable", TF_BOOL, "B"}},
    [](Call& call) {
      ctc_loss(ctc_of(call), call.output("loss"), call.output("occupancy"), call.output<bool>("alignable"));
    },
};

const Op alignment = {
    "CtcViterbi",
    inputs,
    {{"path", TF_INT32, "BT"}, {"score", TF_FLOAT, "B"}, {"alignable", TF_BOOL, "B"}},
    [](Call& call) {
      ctc_align(ctc_of(call), call.output<int32_t>("path"), call.output("score"), call.output<bool>("alignable"));
    },
};

const bool registered = register_op<loss>() && register_op<alignment>();

}  // namespace
}  // namespace returnn_tf
