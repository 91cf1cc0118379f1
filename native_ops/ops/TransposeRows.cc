#include <numeric>
#include <stdexcept>

#include "kernels/copies.h"
#include "ops/op.h"

namespace returnn_tf {
namespace {

const Op op = {
    "TransposeRows",
    {{"x", TF_FLOAT, "*F"}, {"permutation", TF_INT32, "P"}},
    {{"y", TF_FLOAT, "..."}},
    [](Call& call) {
      const Shape old_shape(call.shape("x").begin(), call.shape("x").end() - 1), old_strides = strides_of(old_shape);
      const Shape order(call.input<int32_t>("permutation"), call.input<int32_t>("permutation") + call.size('P'));
      Shape axes(old_shape.size()), shape, strides;
      std::iota(axes.begin(), axes.end(), 0);
      if (!std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
        throw std::invalid_argument("the permutation must name each axis but the last once.");
      }
      for (const Index axis : order) shape.push_back(old_shape[axis]), strides.push_back(old_strides[axis]);
      const Index width = call.size('F');
      const std::vector<Index> sources = width ? offsets_of(shape, strides) : std::vector<Index>();
      shape.push_back(width);
      call.allocate("y", shape);
      const float* x = call.input("x");
      float* y = call.output("y");
      copy_rows(
          sources.size(), width, [&](Index row) { return x + sources[row] * width; },
          [&](Index row) { return y + row * width; });
    },
};

const bool registered = register_op<op>();

}  // namespace
}  // namespace returnn_tf
