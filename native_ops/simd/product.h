// One block of a matrix product, and products with a single vector.
#pragma once

#include "simd/simd.h"
#include "simd/tile.h"
#include "simd/vectors.h"

namespace returnn_tf {
namespace {

struct Strip {
  Index row, rows, index, count;
};

// The last two share their rows, since a flat one at the end would be slow.
template <int kHeight = kTileRows, typename Action>
ALWAYS_INLINE void for_strips(Index rows, const Action& action) {
  for (Index row = 0, index = 0, count = ceil_div(rows, kHeight); index < count; ++index) {
    const Index height = count - index == 2 ? upper_strip(rows - row) : at_most(rows - row, kHeight);
    action(Strip{row, height, index, count});
    row += height;
  }
}

// For a few dense panels that all strips pass over. Each strip fetches its share of those `next` floats further on.
ALWAYS_INLINE void stream_strip(const BlockProduct& p, Index first_row, Strip strip, Index next, Ahead& ahead) {
  if (strip.count == 1) return multiply_strip<Access::kOnce>(p, first_row, strip.rows, ahead);
  ahead.step = ceil_div(kPanelWidth, strip.count);
  ahead.distance = next + strip.index * p.depth * ahead.step;
  multiply_strip<Access::kStreaming>(p, first_row, strip.rows, ahead);
}

void multiply(const BlockProduct& p) {
  const bool is_dense = p.a_step == 1 && p.b.step == kPanelWidth;
  constexpr int kHeight = 6;  // with 32 registers, such tiles are two panels wide, and load least for each product
  Ahead ahead;
  for_strips<kHeight>(p.rows, [&](Strip strip) {
    (is_dense ? multiply_strip<Access::kDense> : multiply_strip<Access::kStrided>)(p, strip.row, strip.rows, ahead);
  });
}

// A product of few rows with a few dense panels of any depth, `part` of it at a time. The panels that follow lie
// `next` floats further on. With the last part, each strip calls finish(strip, ahead, multiply).
template <typename Finish>
ALWAYS_INLINE void stream_panels(const BlockProduct& whole, Index part, Index next, const Finish& finish) {
  BlockProduct p = whole;
  Ahead ahead;
  for (Index k = 0; k < whole.depth; k += part) {
    const bool is_last = k + part >= whole.depth;
    p.depth = at_most(whole.depth - k, part);
    for_strips(p.rows, [&](Strip strip) {
      const auto multiply = [&] {
        stream_strip(p, strip.row, strip, is_last ? next - k * kPanelWidth : part * kPanelWidth, ahead);
      };
      is_last ? finish(strip, ahead, multiply) : multiply();
    });
    p.a = p.a.from(0, part);
    p.b.first += part * kPanelWidth;
    p.addend = p.c;
    p.bias = nullptr;
  }
}

void multiply_streaming(const BlockProduct& whole, Index part) {
  BlockProduct p = whole;
  const Index panels = widest_tile(p.rows) > 2 ? widest_tile(p.rows) : 2;
  for (Index column = 0; column < whole.columns; column += panels * kPanelWidth, p.b.first += panels * p.b.stride) {
    p.columns = at_most(whole.columns - column, panels * kPanelWidth);
    p.addend = whole.addend.from(0, column);
    p.c = whole.c.from(0, column);
    p.bias = whole.bias ? whole.bias + column : nullptr;
    stream_panels(p, part, 2 * p.b.stride, [](Strip, Ahead&, const auto& multiply) { multiply(); });
  }
}

void dots(InRows matrix, Index rows, const float* vector, Index width, float* results) {
  for (Index row = 0; row < rows; ++row) {
    Floats sums = {};
    for_vectors(width, [&](Index i, Index n) { sums += load(matrix[row] + i, n) * load(vector + i, n); });
    results[row] = sum_of(sums);
  }
}

void weighted_sum(InRows matrix, Index rows, const float* weights, Index width, float* result) {
  column_sums(rows, width, result,
              [&](Index row, Index i, Index n) { return weights[row] * load(matrix[row] + i, n); });
}

void sum_of_products(const float* a, Index a_stride, const float* b, Index b_stride, Index rows, Index width,
                     float* result) {
  column_sums(rows, width, result, [&](Index row, Index i, Index n) {
    return load(a + row * a_stride + i, n) * load(b + row * b_stride + i, n);
  });
}

// Neighbouring results share a vector of b, and find most of a in the first cache level.
void sliding_sums(const float* a, Index a_stride, const float* b, Index rows, Index width, Index count,
                  float* results) {
  constexpr int kTogether = 8;
  if (count < kTogether) {
    for (Index j = 0; j < count; ++j)
      sum_of_products(a + j * width, a_stride, b, width, rows, width, results + j * width);
    return;
  }
  for (Index j = 0; j < count; j += kTogether) {
    const Index first = at_most(j, count - kTogether) * width;  // the last ones overlap those before
    for_vectors(width, [&](Index i, Index n) INLINED {
      Floats sums[kTogether] = {};
      for (Index row = 0; row < rows; ++row) {
        const Floats factor = load(b + row * width + i, n);
        const float* source = a + first + row * a_stride + i;
        UNROLLED for (int k = 0; k < kTogether; ++k) sums[k] += load(source + k * width, n) * factor;
      }
      UNROLLED for (int k = 0; k < kTogether; ++k) store(results + first + k * width + i, sums[k], n);
    });
  }
}

}  // namespace
}  // namespace returnn_tf
