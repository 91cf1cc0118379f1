#include <stdexcept>

#include "kernels/best_pairs.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

const Op op = {
    "BestPairs",
    {{"x", TF_FLOAT, "BKV"},
     {"normalize", TF_BOOL, ""},
     {"base", TF_FLOAT, "BK"},
     {"ended", TF_BOOL, "BK"},
     {"after_end", TF_FLOAT, "V"},
     {"count", TF_INT32, ""}},
    {{"scores", TF_FLOAT, "..."}, {"numbers", TF_INT32, "..."}},
    [](Call& call) {
      const Pairs pairs = {call.size('B'),
                           call.size('K'),
                           call.size('V'),
                           call.input("x"),
                           *call.input<bool>("normalize"),
                           call.input("base"),
                           call.input<bool>("ended"),
                           call.input("after_end")};
      const Index count = *call.input<int32_t>("count");
      if (count < 1 || count > pairs.places * pairs.labels) {
        throw std::invalid_argument("the count must lie between 1 and the number of pairs.");
      }
      for (const char* name : {"scores", "numbers"}) call.allocate(name, {pairs.batch, count});
      best_pairs(pairs, count, call.output("scores"), call.output<int32_t>("numbers"));
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
