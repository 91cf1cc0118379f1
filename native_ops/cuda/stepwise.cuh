// The path for any size: each step is a cuBLAS product and one kernel for all gates.
#pragma once

#include "cuda/device.cuh"
#include "cuda/passes.cuh"

namespace returnn_tf::cuda {

// product: room for [rows of the first step, 4N].
template <typename Pass>
void run_stepwise(Device& device, const Pass& pass, const Plan& plan, float* product) {
  constexpr bool kIsBackward = Pass::kIsBackward;
  const int n = pass.units, depth = kIsBackward ? kGates * n : n, columns = kIsBackward ? n : kGates * n;
  const Matrix weights = {pass.w, kIsBackward};
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step step = plan.steps[kIsBackward ? plan.steps.size() - 1 - i : i];
    const Factor factor = pass.factor(step);
    if (factor.rows > 0) device.multiply(factor.rows, depth, columns, Matrix{factor.data}, weights, product);
    device.each_unit(step.rows, n, [=] __device__(Index row, Index unit) {
      Gates<float> sums = {};
      if (row < factor.rows) {
        sums = Pass::kIsBackward ? Gates<float>{product[row * n + unit]} : load_gates(product, n, row, unit);
      }
      pass.finish(step, row, unit, pass.fetch(step, row, unit), sums);
    });
  }
}

}  // namespace returnn_tf::cuda
