#include <algorithm>

#include "kernels/additive_attention.h"
#include "kernels/row_list.h"
#include "ops/axes.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

std::vector<Argument> inputs_and(std::vector<Argument> more) {
  more.insert(more.end(),
              {{"keys", TF_FLOAT, "~F"}, {"queries", TF_FLOAT, "~F"}, {"v", TF_FLOAT, "F"}, {"mask", TF_BOOL, "~?"}});
  return more;
}

struct Inputs {
  explicit Inputs(const Call& call)
      : keys(call.input("keys"), call.size('F'), call.broadcast_rows("keys")),
        queries(call.input("queries"), call.size('F'), call.broadcast_rows("queries")),
        attention{call.size('*'), call.size('F'), call.true_rows("mask"), keys.all(), queries.all(), call.input("v")} {}

  const RowList<const float> keys, queries;
  const AdditiveAttention attention;
};

float* zeroed(Call& call, const char* gradient, const char* value) {
  call.allocate(gradient, call.shape(value));
  std::fill_n(call.output(gradient), element_count(call.shape(value)), 0.0f);
  return call.output(gradient);
}

const Op forward = {
    "AdditiveEnergy",
    inputs_and({}),
    {{"energy", TF_FLOAT, "*"}},
    [](Call& call) { additive_energies(Inputs(call).attention, call.output("energy")); },
};

const Op gradients = {
    "AdditiveEnergyGrad",
    inputs_and({{"d_energy", TF_FLOAT, "*"}}),
    {{"d_keys", TF_FLOAT, "..."}, {"d_queries", TF_FLOAT, "..."}, {"d_v", TF_FLOAT, "..."}},
    [](Call& call) {
      const RowList d_keys(zeroed(call, "d_keys", "keys"), call.size('F'), call.broadcast_rows("keys"));
      const RowList d_queries(zeroed(call, "d_queries", "queries"), call.size('F'), call.broadcast_rows("queries"));
      additive_energy_gradients(Inputs(call).attention, call.input("d_energy"), d_keys.all(), d_queries.all(),
                                zeroed(call, "d_v", "v"));
    },
};

const bool registered = register_op<forward>() && register_op<gradients>();

}  // namespace
}  // namespace returnn_tf
