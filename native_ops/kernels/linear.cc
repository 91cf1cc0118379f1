#include "kernels/linear.h"

#include <algorithm>
#include <vector>

#include "kernels/matmul.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

std::vector<Index> real_rows(const Linear& linear) {
  std::vector<Index> rows;
  for (Index row = 0; row < linear.rows; ++row) {
    if (linear.mask[row]) rows.push_back(row);
  }
  return rows;
}

// `bias` may be null.
void project(const Linear& linear, const float* source, const Factor& factor, const float* bias, float* target) {
  const std::vector<Index> real = real_rows(linear);
  const RowList biases(bias, 0, real);
  Team team;
  multiply(team, real.size(), RowList(source, factor.depth, real).all(), factor, bias ? biases.all() : InRows{},
           RowList(target, factor.columns, real).all());
  for (Index row = 0; row < linear.rows; ++row) {
    if (!linear.mask[row]) std::fill_n(target + row * factor.columns, factor.columns, 0.0f);
  }
}

}  // namespace

void linear_forward(const Linear& linear, const float* x, const float* w, const float* b, float* y) {
  const RowList weights(w, linear.outputs, linear.inputs);
  project(linear, x, {weights.all(), linear.inputs, linear.outputs}, b, y);
}

void linear_input_gradient(const Linear& linear, const float* w, const float* d_y, float* d_x) {
  const RowList weights(w, linear.outputs, linear.inputs);
  project(linear, d_y, {weights.all(), linear.outputs, linear.inputs, true}, nullptr, d_x);
}

void linear_weight_gradients(const Linear& linear, const float* x, const float* d_y, float* d_w, float* d_b) {
  const std::vector<Index> real = real_rows(linear);
  const RowList inputs(x, linear.inputs, real), d_outputs(d_y, linear.outputs, real);
  Team team;
  multiply_transposed(team, inputs.all(), linear.inputs, {d_outputs.all(), Index(real.size()), linear.outputs}, d_w,
                      d_b);
}

}  // namespace returnn_tf
