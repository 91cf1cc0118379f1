#include "kernels/matmul.h"

#include <algorithm>
#include <cstring>

#include "kernels/machine.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskRows = 1024;  // enough to pay for the packing
constexpr Index kFewRows = 128;    // they would spend much of their time waiting for the weights
constexpr Index kPackRows = 4;     // read together, and fetched ahead
constexpr double kCopyWork = 8;    // moving a float, in multiply-adds

using Quad = float __attribute__((vector_size(16)));
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
using Lanes = int __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Lanes{__VA_ARGS__})
#endif

ALWAYS_INLINE void transpose_4x4(InRows source, float* target, Index stride) {
  const auto load = [&](int row) {
    Quad quad;
    std::memcpy(&quad, source[row], sizeof quad);
    return quad;
  };
  const auto store = [&](int row, Quad quad) { std::memcpy(target + row * stride, &quad, sizeof quad); };
  const Quad a = load(0), b = load(1), c = load(2), d = load(3);
  const Quad ab01 = SHUFFLE(a, b, 0, 4, 1, 5), ab23 = SHUFFLE(a, b, 2, 6, 3, 7);
  const Quad cd01 = SHUFFLE(c, d, 0, 4, 1, 5), cd23 = SHUFFLE(c, d, 2, 6, 3, 7);
  store(0, SHUFFLE(ab01, cd01, 0, 1, 4, 5));
  store(1, SHUFFLE(ab01, cd01, 2, 3, 6, 7));
  store(2, SHUFFLE(ab23, cd23, 0, 1, 4, 5));
  store(3, SHUFFLE(ab23, cd23, 2, 3, 6, 7));
}

// target[column * stride + row] = source[row][column], for a few rows.
void transpose(InRows source, Index rows, Index columns, float* target, Index stride) {
  const Index whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  // Four rows at a time: rows whose distance is a power of two push each other out of the cache.
  for (Index line = 0; line < whole_columns; line += 4 * kLine) {
    for (Index row = 0; row < whole_rows; row += 4) {
      const float* const four_rows[] = {source[row], source[row + 1], source[row + 2], source[row + 3]};
      for (Index column = line; column < std::min(line + 4 * kLine, whole_columns); column += 4) {
        transpose_4x4({four_rows, column}, target + column * stride + row, stride);
      }
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      target[column * stride + row] = source[row][column];
    }
  }
}

Factor block_of(const Factor& b, Index k, Index column, Index max_depth, Index max_columns) {
  return {b.transposed ? b.rows.from(column, k) : b.rows.from(k, column), std::min(max_depth, b.depth - k),
          std::min(max_columns, b.columns - column), b.transposed};
}

}  // namespace

Panels pack(const Factor& b, Index width, float* panels) {
  const Panels packed = {panels, b.depth * width, width};
  const Index whole = b.columns / width * width;
  if (whole < b.columns) std::fill_n(panels + whole * b.depth, width * b.depth, 0.0f);
  if (b.transposed) {
    for (Index column = 0; column < b.columns; column += width) {
      transpose(b.rows.from(column, 0), std::min(width, b.columns - column), b.depth, panels + column * b.depth, width);
    }
    return packed;
  }
  for (Index first = 0; first < b.depth; first += kPackRows) {
    const Index end = std::min(first + kPackRows, b.depth);
    for (Index column = 0; column < whole; column += width) {
      for (Index k = first; k < end; ++k) {
        if (k + kPackRows < b.depth) __builtin_prefetch(b.rows[k + kPackRows] + column);
        const float* source = b.rows[k] + column;
        float* target = panels + column * b.depth + k * width;
        for (Index i = 0; i < width; i += 8) std::memcpy(target + i, source + i, 8 * sizeof(float));
      }
    }
  }
  for (Index k = 0; whole < b.columns && k < b.depth; ++k) {
    std::copy(b.rows[k] + whole, b.rows[k] + b.columns, panels + whole * b.depth + k * width);
  }
  return packed;
}

void pack_whole(Team& team, const Simd& simd, const Factor& b, float* panels) {
  team.run(ceil_div(b.columns, kBlockColumns), kCopyWork * b.depth * b.columns, [&](Index task) {
    const Index column = task * kBlockColumns;
    pack(block_of(b, 0, column, b.depth, kBlockColumns), simd.panel_width, panels + column * b.depth);
  });
}

void multiply(Team& team, Index rows, InRows a, const Factor& b, InRows addend, OutRows c, const float* bias) {
  if (rows == 0 || b.columns == 0) return;
  const Simd& simd = active_simd();
  if (b.depth == 0) return simd.multiply({rows, 0, b.columns, a, {}, addend, c, bias});

  // Each group of rows has to pack all of b for itself, unless that is done already.
  const Index row_blocks = round_up(ceil_div(rows, kTaskRows), row_groups(team, rows, b.packed ? 32 : 320));
  const Index depth = even_part(b.depth, kBlockDepth), pair = 2 * simd.panel_width, pairs = ceil_div(b.columns, pair);
  const Index column_blocks =
      std::min(pairs, round_up(ceil_div(b.columns, kBlockColumns), ceil_div(team.size(), row_blocks)));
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
      const Panels panels = b.packed ? packed_panels(simd, b, k, column) : pack(block, simd.panel_width, packed);
      simd.multiply({height, block.depth, block.columns, a.from(row, k), panels,
                     (k == 0 ? addend : InRows(c)).from(row, column), c.from(row, column),
                     k == 0 && bias ? bias + column : nullptr});
    }
  });
}

void multiply_transposed(Team& team, InRows a, Index a_columns, const Factor& b, float* c, float* b_sums) {
  const Index stride = (ceil_div(b.depth, kLine) | 1) * kLine;  // an odd number of lines spreads over the cache
  const Buffer transposed((a_columns + 1) * stride);
  team.run(ceil_div(b.depth, kLine), kCopyWork * b.depth * a_columns, [&](Index task) {
    const Index row = task * kLine;
    transpose(a.from(row, 0), std::min(kLine, b.depth - row), a_columns, transposed.get() + row, stride);
  });
  RowList<float> c_rows(c, b.columns, a_columns);
  if (b_sums) {  // they are the product with one more row, of ones
    std::fill_n(transposed.get() + a_columns * stride, b.depth, 1.0f);
    c_rows.append(b_sums);
  }
  const Index rows = a_columns + (b_sums != nullptr);
  multiply(team, rows, RowList(transposed.get(), stride, rows).all(), b, {}, c_rows.all());
}

}  // namespace returnn_tf
