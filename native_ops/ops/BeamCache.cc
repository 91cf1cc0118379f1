#include <algorithm>
#include <stdexcept>

#include "kernels/cache.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

// Writes x at `step`. What lies beyond that in the result has no defined value.
const Op record = {
    "RecordInCache",
    {{"store", TF_FLOAT, "RBKHD"}, {"x", TF_FLOAT, "BKHD"}, {"step", TF_INT32, ""}},
    {{"grown", TF_FLOAT, "...", "store"}},
    [](Call& call) {
      const Index step = *call.input<int32_t>("step"), room = call.size('R');
      if (step < 0 || step > room) throw std::invalid_argument("the step must lie within the store, or at its end.");
      Shape shape = call.shape("store");
      shape[0] = step < room ? room : std::max<Index>(2 * room, 16);
      call.allocate("grown", shape);
      const Index size = shape[1] * shape[2] * shape[3] * shape[4];
      if (call.output("grown") != call.input("store"))
        std::copy_n(call.input("store"), step * size, call.output("grown"));
      std::copy_n(call.input("x"), size, call.output("grown") + step * size);
    },
};

Cache cache_of(const Call& call) {
  return {call.size('R'), call.size('B'), call.size('K'),      call.size('H'),
          call.size('D'), call.size('T'), call.input("store"), call.input<int32_t>("places")};
}

const Op energies = {
    "CachedEnergies",
    {{"store", TF_FLOAT, "RBKHD"}, {"places", TF_INT32, "BKT"}, {"queries", TF_FLOAT, "BKHD"}},
    {{"energies", TF_FLOAT, "BKHT"}},
    [](Call& call) { cached_energies(cache_of(call), call.input("queries"), call.output("energies")); },
};

const Op contexts = {
    "CachedContexts",
    {{"store", TF_FLOAT, "RBKHD"}, {"places", TF_INT32, "BKT"}, {"weights", TF_FLOAT, "BKHT"}},
    {{"contexts", TF_FLOAT, "BKHD"}},
    [](Call& call) { cached_contexts(cache_of(call), call.input("weights"), call.output("contexts")); },
};

const bool registered = register_op<record>() && register_op<energies>() && register_op<contexts>();

}  // namespace
}  // namespace returnn_tf
