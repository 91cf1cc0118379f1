#include "kernels/single_sequence.h"

#include <algorithm>

#include "kernels/machine.h"
#include "kernels/phases.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskColumns = 128, kMostRuns = 4;

struct Range {
  Index begin, size;
};

Range units_of(Index units, int half) {
  const Index cut = second_half(units);
  return half == 0 ? Range{0, cut} : Range{cut, units - cut};
}

}  // namespace

bool SingleSequence::pays(const Team& team, Index units) {
  return second_half(units) > 0 && !stays_cached(4 * units * units / team.size());
}

void SingleSequence::run(Team& team, const Weights& weights, Index steps, const std::function<Step(Index)>& step_of,
                         const std::function<void(Index, Index, Index, const float*)>& finish) {
  const Index n = weights.units, unit_columns = weights.unit_columns;
  const Factor& w = weights.w;
  if (!early_row_) early_ = Buffer(w.depth / n * w.columns);
  const Index half_columns = second_half(n) * unit_columns;
  const Index width = (half_columns >= team.size() * kTaskColumns ? kTaskColumns : kTaskColumns / 2) / unit_columns;
  const bool is_continued = step_of(0).row == early_row_;
  const auto half_in = [&](Index phase) {
    return Half{int(first_half_ + (phase + 1) / 2) % 2, phase % 2 == 0, phase % 2 == 0 && (phase > 0 || is_continued)};
  };
  const auto phase_of = [&](Index phase) {
    const Half half = half_in(phase);
    return Phase{ceil_div(units_of(n, half.which).size, width), half.is_first};
  };
  const auto task = [&](Index phase, Index index) {
    const Step step = step_of(phase / 2);
    const Half half = half_in(phase);
    const Range range = units_of(n, half.which);
    const Index unit = range.begin + index * width, units = std::min(width, range.size - index * width);
    for (const float* operand : step.operands) {
      for (Index i = 0; i < units; i += kLine) __builtin_prefetch(operand + unit + i);
    }
    const Index column = unit * unit_columns, columns = round_up(units, kLine) * unit_columns;
    alignas(64) float sums[kTaskColumns];
    multiply(weights, step, half, column, std::min(columns, w.columns - column), sums);
    finish(phase / 2, unit, units, sums);
  };
  run_phases(team, 2 * steps, 3.0 * w.depth * half_columns, std::cref(phase_of), std::cref(task));
  early_row_ = step_of(steps - 1).next_row;
  first_half_ = (first_half_ + steps) % 2;
}

// For some columns of one half.
void SingleSequence::multiply(const Weights& weights, const Step& step, Half half, Index column, Index columns,
                              float* sums) const {
  const Simd& simd = active_simd();
  const Index runs = weights.w.depth / weights.units;
  const float* const rows[] = {step.row, step.next_row};
  alignas(64) float parts[2 * kMostRuns][kTaskColumns];
  const float* addends[2 * kMostRuns];
  for (const int source : {1 - half.which, half.which}) {  // the weights that the next step needs again come last
    const Range range = units_of(weights.units, source);
    const bool crosses = source != half.which, is_known = crosses && half.is_begun;
    for (Index run = 0; run < runs; ++run) {
      float* const targets[] = {parts[2 * run + source], early_.get() + run * weights.w.columns + column};
      addends[2 * run + source] = targets[is_known];
      if (is_known) continue;
      const Index k = run * weights.units + range.begin, height = crosses && !half.is_first ? 2 : 1;
      const Panels w = packed_panels(simd, weights.w, k, column);
      simd.multiply_streaming({height, range.size, columns, {rows, k}, w, {}, {targets}}, range.size);
    }
  }
  constexpr float kOnes[2 * kMostRuns] = {1, 1, 1, 1, 1, 1, 1, 1};
  simd.weighted_sum({addends}, 2 * runs, kOnes, columns, sums);
}

}  // namespace returnn_tf
