#include "kernels/matmul.h"

#include <algorithm>

#include "kernels/machine.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskRows = 1024;  // enough to pay for the packing
constexpr Index kFewRows = 128;    // they would spend much of their time waiting for the weights

Factor block_of(const Factor& b, Index k, Index column, Index max_depth, Index max_columns) {
  return {b.transposed ? b.rows.from(column, k) : b.rows.from(k, column), std::min(max_depth, b.depth - k),
          std::min(max_columns, b.columns - column), b.transposed};
}

}  // namespace

Panels pack(const Simd& simd, const Factor& b, float* panels) {
  const Index width = simd.panel_width;
  if (!b.transposed) simd.cut_into_panels(b.rows, b.depth, b.columns, panels);
  for (Index column = 0; b.transposed && column < b.columns; column += width) {
    float* panel = panels + column * b.depth;
    if (b.columns - column < width) std::fill_n(panel, width * b.depth, 0.0f);
    simd.transpose(b.rows.from(column, 0), std::min(width, b.columns - column), b.depth, panel, width);
  }
  return {panels, b.depth * width, width};
}

void pack_whole(Team& team, const Simd& simd, const Factor& b, float* panels) {
  const Index width = 2 * simd.panel_width;
  team.run(ceil_div(b.columns, width), kCopyWork * b.depth * b.columns, [&](Index task) {
    const Index column = task * width;
    pack(simd, block_of(b, 0, column, b.depth, width), panels + column * b.depth);
  });
}

void multiply(Team& team, Index rows, InRows a, const Factor& b, InRows addend, OutRows c, const float* bias) {
  if (rows == 0 || b.columns == 0) return;
  const Simd& simd = active_simd();
  if (b.depth == 0) return simd.multiply({rows, 0, b.columns, a, {}, addend, c, bias});

  // Each group of rows has to pack all of b for itself, unless that is done already.
  const Index row_blocks = round_up(ceil_div(rows, kTaskRows), row_groups(team, rows, b.packed ? 32 : 320));
  const Index depth = even_part(b.depth, kBlockDepth), pair = 2 * simd.panel_width, pairs = ceil_div(b.columns, pair);
  const Index block_pairs = std::clamp<Index>(cache_size() / 2 / depth / pair, 1, kBlockColumns / pair);
  const Index column_blocks =
      std::min(pairs, round_up(ceil_div(pairs, block_pairs), ceil_div(team.size(), row_blocks)));
  team.run(row_blocks * column_blocks, (rows + kCopyWork) * b.depth * b.columns, [&](Index task) {
    const Index row_block = task / column_blocks, column_block = task % column_blocks;
    const Index row = rows * row_block / row_blocks, height = rows * (row_block + 1) / row_blocks - row;
    const Index column = pairs * column_block / column_blocks * pair;
    const Index end = pairs * (column_block + 1) / column_blocks * pair;
    if (b.packed && height <= kFewRows) {
      return simd.multiply_streaming(
          {height, b.depth, std::min(end, b.columns) - column, a.from(row, 0), packed_panels(simd, b, 0, column),
           addend.from(row, column), c.from(row, column), bias ? bias + column : nullptr},
          depth);
    }
    alignas(64) float packed[kBlockDepth * kBlockColumns];
    for (Index k = 0; k < b.depth; k += depth) {
      const Factor block = block_of(b, k, column, depth, end - column);
      const Panels panels = b.packed ? packed_panels(simd, b, k, column) : pack(simd, block, packed);
      simd.multiply({height, block.depth, block.columns, a.from(row, k), panels,
                     (k == 0 ? addend : InRows(c)).from(row, column), c.from(row, column),
                     k == 0 && bias ? bias + column : nullptr});
    }
  });
}

void weight_gradients(Team& team, std::initializer_list<WeightGradient> matrices, const Factor& d_y, float* d_b) {
  const Index stride = (ceil_div(d_y.depth, kLine) | 1) * kLine;  // an odd number of lines spreads over the cache
  RowList<float> results;
  for (const WeightGradient& matrix : matrices) {
    for (Index row = 0; row < matrix.width; ++row) results.append(matrix.d_w + row * d_y.columns);
  }
  const Index width = results.size();
  const Buffer transposed((width + 1) * stride);
  team.run(ceil_div(d_y.depth, kLine), kCopyWork * d_y.depth * width, [&](Index task) {
    const Index row = task * kLine;
    float* target = transposed.get() + row;
    for (const WeightGradient& matrix : matrices) {
      active_simd().transpose(matrix.x.from(row, 0), std::min(kLine, d_y.depth - row), matrix.width, target, stride);
      target += matrix.width * stride;
    }
  });
  if (d_b) {  // it is the product with one more row, of ones
    std::fill_n(transposed.get() + width * stride, d_y.depth, 1.0f);
    results.append(d_b);
  }
  multiply(team, results.size(), RowList(transposed.get(), stride, results.size()).all(), d_y, {}, results.all());
}

}  // namespace returnn_tf
