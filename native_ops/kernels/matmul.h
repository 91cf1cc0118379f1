// Matrix products over lists of rows.
#pragma once

#include <initializer_list>

#include "kernels/memory.h"
#include "kernels/rows.h"
#include "kernels/team.h"
#include "simd/simd.h"

namespace returnn_tf {

// The right factor of a product, [depth, columns]. If `transposed`, then `rows` holds it as [columns, depth].
struct Factor {
  InRows rows;
  Index depth, columns;
  bool transposed = false;
  const float* packed = nullptr;  // the same matrix from `pack_whole`, if that is at hand
};

// A product packs one block of the right factor at a time, which stays in the second cache level while the rows pass.
constexpr Index kBlockDepth = 512, kBlockColumns = 192;
constexpr double kCopyWork = 8;  // moving a float, in multiply-adds

// The size of the fewest equal parts that are no larger than `limit`.
inline Index even_part(Index size, Index limit) { return ceil_div(size, ceil_div(size, limit)); }

// Into how many groups of at least `least` rows the threads split their work. A thread that keeps its rows from one
// product to the next reads little that another core has written, which on a processor of several dies is slow.
inline Index row_groups(const Team& team, Index rows, Index least) {
  return std::clamp<Index>(rows / least, 1, team.size());
}

// Lays b out as dense panels, on this thread.
Panels pack(const Simd& simd, const Factor& b, float* panels);

// The same for a factor of any size, into `packed_size` floats.
void pack_whole(Team& team, const Simd& simd, const Factor& b, float* panels);
inline Index packed_size(const Simd& simd, const Factor& b) { return b.depth * round_up(b.columns, simd.panel_width); }

// c[rows, b.columns] = addend + bias + a[rows, b.depth] @ b. The addend and the bias may be absent.
void multiply(Team& team, Index rows, InRows a, const Factor& b, InRows addend, OutRows c, const float* bias = nullptr);

// The input of a weight matrix, and where its gradient goes.
struct WeightGradient {
  InRows x;  // [rows, width]
  Index width;
  float* d_w;  // [width, columns]
};

// d_w = transpose(x) @ d_y for each of the matrices whose products were added to y, with d_y as [rows, columns].
// `d_b` [columns] gets the sum of its rows, and may be null.
void weight_gradients(Team& team, std::initializer_list<WeightGradient> matrices, const Factor& d_y, float* d_b);

// The part of `b.packed` from row k and from a column on, which is a multiple of the panel width.
inline Panels packed_panels(const Simd& simd, const Factor& b, Index k, Index column) {
  return {b.packed + column * b.depth + k * simd.panel_width, b.depth * simd.panel_width, simd.panel_width};
}

}  // namespace returnn_tf
