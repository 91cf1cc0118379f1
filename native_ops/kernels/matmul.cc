#include "kernels/matmul.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "kernels/machine.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

// A task packs one block of the right factor at a time, which stays in the second cache level while the rows pass.
constexpr Index kBlockDepth = 320, kBlockColumns = 192;
constexpr Index kTaskRows = 1024;  // enough to pay for the packing
constexpr Index kLine = 16;        // floats in a cache line
constexpr double kCopyWork = 8;    // moving a float, in multiply-adds

using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));

// The size of the fewest equal parts that are no larger than `limit`.
Index even_part(Index size, Index limit) { return ceil_div(size, ceil_div(size, limit)); }

void transpose_4x4(InRows source, float* target, Index stride) {
  const auto row = [&](int i) { return *reinterpret_cast<const Quad*>(source[i]); };
  const Quad a = row(0), b = row(1), c = row(2), d = row(3);
  const Quad ab01 = {a[0], b[0], a[1], b[1]}, ab23 = {a[2], b[2], a[3], b[3]};
  const Quad cd01 = {c[0], d[0], c[1], d[1]}, cd23 = {c[2], d[2], c[3], d[3]};
  *reinterpret_cast<Quad*>(target) = Quad{ab01[0], ab01[1], cd01[0], cd01[1]};
  *reinterpret_cast<Quad*>(target + stride) = Quad{ab01[2], ab01[3], cd01[2], cd01[3]};
  *reinterpret_cast<Quad*>(target + 2 * stride) = Quad{ab23[0], ab23[1], cd23[0], cd23[1]};
  *reinterpret_cast<Quad*>(target + 3 * stride) = Quad{ab23[2], ab23[3], cd23[2], cd23[3]};
}

// target[column * stride + row] = source[row][column], for a few rows.
void transpose(InRows source, Index rows, Index columns, float* target, Index stride) {
  const Index whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (Index column = 0; column < whole_columns; column += 4) {
    for (Index row = 0; row < whole_rows; row += 4) {
      transpose_4x4(source.from(row, column), target + column * stride + row, stride);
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

// Lays b out as `BlockProduct::panels`.
void pack(const Factor& b, Index width, float* panels) {
  const Index whole = b.columns / width * width;
  if (whole < b.columns) std::fill_n(panels + whole * b.depth, width * b.depth, 0.0f);
  if (b.transposed) {
    for (Index column = 0; column < b.columns; column += width) {
      transpose(b.rows.from(column, 0), std::min(width, b.columns - column), b.depth, panels + column * b.depth, width);
    }
    return;
  }
  for (Index k = 0; k < b.depth; ++k) {
    const float* row = b.rows[k];
    for (Index column = 0; column < whole; column += width) {
      float* target = panels + column * b.depth + k * width;
      for (Index i = 0; i < width; i += 8) std::memcpy(target + i, row + column + i, 8 * sizeof(float));
    }
    std::copy(row + whole, row + b.columns, panels + whole * b.depth + k * width);
  }
}

}  // namespace

void multiply(Team& team, Index rows, InRows a, const Factor& b, InRows addend, OutRows c) {
  if (rows == 0 || b.columns == 0) return;
  const Simd& simd = active_simd();
  if (b.depth == 0) return simd.multiply({rows, 0, b.columns, a, nullptr, addend, c});

  const Index depth = even_part(b.depth, kBlockDepth), height = even_part(rows, kTaskRows);
  const Index panels = ceil_div(b.columns, simd.panel_width), row_blocks = ceil_div(rows, height);
  const Index column_blocks =
      std::min(panels, round_up(ceil_div(b.columns, kBlockColumns), ceil_div(Team::size(), row_blocks)));
  team.run(row_blocks * column_blocks, (rows + kCopyWork) * b.depth * b.columns, [&](Index task) {
    const Index row = task / column_blocks * height, column_block = task % column_blocks;
    const Index column = panels * column_block / column_blocks * simd.panel_width;
    const Index end = panels * (column_block + 1) / column_blocks * simd.panel_width;
    alignas(64) float packed[kBlockDepth * kBlockColumns];
    for (Index k = 0; k < b.depth; k += depth) {
      const Factor block = block_of(b, k, column, depth, end - column);
      pack(block, simd.panel_width, packed);
      simd.multiply({std::min(height, rows - row), block.depth, block.columns, a.from(row, k), packed,
                     (k == 0 ? addend : InRows(c)).from(row, column), c.from(row, column)});
    }
  });
}

void multiply_transposed(Team& team, InRows a, Index a_columns, const Factor& b, float* c, float* b_sums) {
  const Index stride = (ceil_div(b.depth, kLine) | 1) * kLine;  // an odd number of lines spreads over the cache
  const Buffer transposed = allocate((a_columns + 1) * stride);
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

Buffer allocate(Index count) { return Buffer(new (std::align_val_t(64)) float[count]); }

void FreeAligned::operator()(float* data) const { operator delete[](data, std::align_val_t(64)); }

PackedFactor::PackedFactor(Team& team, const Simd& simd, const Factor& factor)
    : simd_(simd), depth_(factor.depth), panels_(allocate(depth_ * round_up(factor.columns, simd.panel_width))) {
  team.run(ceil_div(factor.columns, kBlockColumns), kCopyWork * depth_ * factor.columns, [&](Index task) {
    const Index column = task * kBlockColumns;
    pack(block_of(factor, 0, column, depth_, kBlockColumns), simd.panel_width, panels_.get() + column * depth_);
  });
}

}  // namespace returnn_tf
