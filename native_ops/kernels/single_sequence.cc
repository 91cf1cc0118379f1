#include "kernels/single_sequence.h"

#include <algorithm>

#include "kernels/machine.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskColumns = 128, kMostRuns = 4;

struct Range {
  Index begin, size;
};

Range half_of(Index units, int half) {
  const Index cut = second_half(units);
  return half == 0 ? Range{0, cut} : Range{cut, units - cut};
}

}  // namespace

bool SingleSequence::pays(const Team& team, Index units) {
  return second_half(units) > 0 && !stays_cached(4 * units * units / team.size());
}

void SingleSequence::run(Team& team, const Step& step, const std::function<void(Index, Index, const float*)>& finish) {
  if (!early_row_) early_ = Buffer(step.w.depth / step.units * step.w.columns);
  for (const int half : {first_half_, 1 - first_half_}) {
    const Range range = half_of(step.units, half);
    const Index all_columns = range.size * step.unit_columns;
    const Index width =
        (all_columns >= team.size() * kTaskColumns ? kTaskColumns : kTaskColumns / 2) / step.unit_columns;
    const auto task = [&](Index index) {
      const Index unit = range.begin + index * width, units = std::min(width, range.size - index * width);
      for (const float* operand : step.operands) {
        for (Index i = 0; i < units; i += kLine) __builtin_prefetch(operand + unit + i);
      }
      const Index column = unit * step.unit_columns;
      alignas(64) float sums[kTaskColumns];
      multiply(step, half, column, std::min(round_up(units, kLine) * step.unit_columns, step.w.columns - column), sums);
      finish(unit, units, sums);
    };
    team.run(ceil_div(range.size, width), 3.0 * step.w.depth * all_columns, task, half == first_half_);
  }
  early_row_ = step.next_row;
  first_half_ = 1 - first_half_;
}

// For some columns of one half.
void SingleSequence::multiply(const Step& step, int half, Index column, Index columns, float* sums) const {
  const Simd& simd = active_simd();
  const Index runs = step.w.depth / step.units;
  const float* const rows[] = {step.row, step.next_row};
  alignas(64) float parts[2 * kMostRuns][kTaskColumns];
  const float* addends[2 * kMostRuns];
  for (const int source : {1 - half, half}) {  // the weights that the next step needs again come last
    const Range range = half_of(step.units, source);
    for (Index run = 0; run < runs; ++run) {
      float* const targets[] = {parts[2 * run + source], early_.get() + run * step.w.columns + column};
      const bool is_known = source != half && half == first_half_ && step.row == early_row_;
      addends[2 * run + source] = targets[is_known];
      if (is_known) continue;
      const Index k = run * step.units + range.begin, height = source != half && source == first_half_ ? 2 : 1;
      const Panels w = packed_panels(simd, step.w, k, column);
      simd.multiply_streaming({height, range.size, columns, {rows, k}, w, {}, {targets}}, range.size);
    }
  }
  constexpr float kOnes[2 * kMostRuns] = {1, 1, 1, 1, 1, 1, 1, 1};
  simd.weighted_sum({addends}, 2 * runs, kOnes, columns, sums);
}

}  // namespace returnn_tf
