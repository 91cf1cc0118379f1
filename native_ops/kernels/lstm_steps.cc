#include "kernels/lstm_steps.h"

#include <algorithm>

#include "kernels/machine.h"
#include "kernels/phases.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskUnits = 32;       // a multiple of every vector size
constexpr Index kRetreatDepth = 1024;  // at a time, so that a strip of rows stays in the first cache level

Index vector_size() { return active_simd().panel_width / 2; }

// The rows and units of one task of a step.
struct Part {
  Index row, rows, unit, units;
  bool backwards = false;
};

// Steps that have the same number of rows.
struct Steps {
  Index first, count, direction, rows;

  Index operator[](Index i) const { return first + i * direction; }
};

// A lone thread takes one step, since others may join it for the next.
Steps steps_from(const Team& team, const Schedule& schedule, Index first, Index direction, Index most) {
  Steps steps = {first, 1, direction, schedule.rows(first)};
  if (team.size() == 1) return steps;
  while (steps.count < most && schedule.rows(steps[steps.count]) == steps.rows) ++steps.count;
  return steps;
}

// Calls task(step, part), where a part has up to `width` units. Odd steps run backwards, and so begin with the weights
// that are still in the cache.
template <typename Task>
void for_parts(Team& team, Steps steps, Index units, Index width, const Task& task) {
  const Index rows = steps.rows, groups = row_groups(team, rows, kGroupRows), blocks = ceil_div(units, width);
  const auto phase_of = [&](Index phase) { return Phase{groups * blocks, steps[phase] % 2 != 0}; };
  const auto part = [&](Index phase, Index i) {
    const Index row = rows * (i / blocks) / groups, end = rows * (i / blocks + 1) / groups, unit = i % blocks * width;
    task(steps[phase], Part{row, end - row, unit, std::min(width, units - unit), phase_of(phase).backwards});
  };
  run_phases(team, steps.count, step_work(rows, units), std::cref(phase_of), std::cref(part));
}

// `first` is the step's first frame.
Cells cells_of(const Frames& frames, Index first, Index n, Part part) {
  const auto of = [&](auto rows) { return rows.from(first + part.row, part.unit); };
  return {part.rows,        part.units,   n,           of(frames.terms), of(frames.previous_c),
          of(frames.gates), of(frames.c), of(frames.y)};
}

CellGradients cells_of(const GradientFrames& frames, Index first, Index n, Part part) {
  const auto of = [&](auto rows) { return rows.from(first + part.row, part.unit); };
  const OutRows d_y = frames.d_state_y.from(part.row, part.unit), d_c = frames.d_state_c.from(part.row, part.unit);
  return {part.rows,      part.units, n,   of(frames.previous_c), of(frames.gates), of(frames.c),
          of(frames.d_y), d_y,        d_c, of(frames.d_gates)};
}

// The steps have a frame each, from `first` on.
void advance_single(Team& team, Index first, Index steps, Index n, const float* packed, const Frames& frames,
                    SingleSequence& single) {
  const Factor w = {{}, n, packed_recurrent_size(n) / n, false, packed};
  const auto step_of = [&](Index step) {
    const Index frame = first + step;
    const float *terms = frames.terms[frame], *y = frames.y[frame], *previous_c = frames.previous_c[frame];
    return SingleSequence::Step{
        frames.previous_y[frame], y, {terms, terms + n, terms + 2 * n, terms + 3 * n, y, previous_c}};
  };
  const auto finish = [&](Index step, Index unit, Index units, const float* sums) {
    Cells cells = cells_of(frames, first + step, n, {0, 1, unit, units});
    cells.sums = {&sums};
    active_simd().lstm_cells(cells);
  };
  single.run(team, {n, w, kGates}, steps, std::cref(step_of), std::cref(finish));
}

// The same from `last` down.
void retreat_single(Team& team, Index last, Index steps, const Factor& w, const GradientFrames& frames,
                    SingleSequence& single) {
  const Index n = w.columns;
  const auto step_of = [&](Index step) {
    const Index frame = last - step;
    const float *gates = frames.gates[frame], *d_y = frames.d_y[frame], *previous_c = frames.previous_c[frame];
    return SingleSequence::Step{frames.d_gates[frame + 1],
                                frames.d_gates[frame],
                                {gates, gates + n, gates + 2 * n, gates + 3 * n, d_y, previous_c}};
  };
  const auto finish = [&](Index step, Index unit, Index units, const float* sums) {
    CellGradients cells = cells_of(frames, last - step, n, {0, 1, unit, units});
    cells.d_y_from_next_step = {&sums};
    active_simd().lstm_cell_gradients(cells);
  };
  single.run(team, {n, w, 1}, steps, std::cref(step_of), std::cref(finish));
}

}  // namespace

// With few rows, reading the weights takes longer than multiplying.
double step_work(Index rows, Index units) { return (rows + 2.0) * units * kGates * units + kCellWork * rows * units; }

Index packed_recurrent_size(Index units) { return kGates * units * round_up(units, vector_size()); }

void pack_recurrent_weights(Team& team, Index n, const float* w, float* packed) {
  team.run(ceil_div(n, kTaskUnits), kCopyWork * kGates * n * n, [&](Index task) {
    const Index unit = task * kTaskUnits;
    active_simd().cut_into_gate_panels(w + unit, n, std::min(kTaskUnits, n - unit), packed + unit * kGates * n);
  });
}

Index advance(Team& team, const Schedule& schedule, Index step, Index end, Index n, const float* packed,
              const Frames& frames, SingleSequence& single) {
  const Simd& simd = active_simd();
  const Steps steps = steps_from(team, schedule, step, 1, end - step);
  if (steps.rows == 1 && SingleSequence::pays(team, n)) {
    advance_single(team, schedule.begin(step), steps.count, n, packed, frames, single);
  } else {
    for_parts(team, steps, n, team.size() == 1 ? std::max(n, kTaskUnits) : kTaskUnits, [&](Index at, Part part) {
      const Index first = schedule.begin(at);
      const InRows previous_y = frames.previous_y.from(first + part.row, 0);
      simd.lstm_advance(cells_of(frames, first, n, part),
                        {n, second_half(n), previous_y, packed + part.unit * kGates * n, part.backwards});
    });
  }
  return step + steps.count;
}

void advance_once(Team& team, Index rows, Index n, const float* w, const Frames& frames) {
  const Simd& simd = active_simd();
  team.run(ceil_div(n, kTaskUnits), step_work(rows + kCopyWork, n), [&](Index task) {
    const Index unit = task * kTaskUnits, units = std::min(kTaskUnits, n - unit);
    const Buffer panels(kGates * kTaskUnits * n);
    simd.cut_into_gate_panels(w + unit, n, units, panels.get());
    simd.lstm_advance(cells_of(frames, 0, n, {0, rows, unit, units}),
                      {n, second_half(n), frames.previous_y, panels.get(), false});
  });
}

TransposedWeights::TransposedWeights(Team& team, const Lstm& lstm, Index steps)
    : rows_(lstm.w, kGates * lstm.units, lstm.units),
      factor_{rows_.all(), kGates * lstm.units, lstm.units, true},
      packed_(steps > 1 ? packed_size(active_simd(), factor_) : 0) {
  if (steps <= 1) return;
  pack_whole(team, active_simd(), factor_, packed_.get());
  factor_.packed = packed_.get();
}

Index retreat(Team& team, const Schedule& schedule, Index end, const Factor& w, const GradientFrames& frames,
              SingleSequence& single) {
  const Simd& simd = active_simd();
  const Index n = w.columns;
  const bool is_last = end == schedule.steps();  // such a step has no product
  const Steps steps = steps_from(team, schedule, end - 1, -1, is_last ? 1 : end);
  if (steps.rows == 1 && !is_last && SingleSequence::pays(team, n)) {
    retreat_single(team, schedule.begin(steps.first), steps.count, w, frames, single);
  } else {
    for_parts(team, steps, n, 2 * simd.panel_width, [&](Index step, Part part) {
      const CellGradients cells = cells_of(frames, schedule.begin(step), n, part);
      const Index continued = std::clamp<Index>(schedule.rows(step + 1) - part.row, 0, part.rows);
      if (continued == 0) return simd.lstm_cell_gradients(cells);
      BlockProduct product = {continued,
                              w.depth,
                              part.units,
                              frames.d_gates.from(schedule.begin(step + 1) + part.row, 0),
                              packed_panels(simd, w, 0, part.unit),
                              {},
                              frames.d_state_y.from(part.row, part.unit)};
      product.cut = second_half(n);
      simd.lstm_retreat(cells, product, product.cut ? n : kRetreatDepth, part.backwards);
    });
  }
  if (steps.count == end) multiply(team, steps.rows, frames.d_gates, w, {}, frames.d_state_y);
  return end - steps.count;
}

}  // namespace returnn_tf
