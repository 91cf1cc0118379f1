#include "kernels/lstm_steps.h"

#include <algorithm>

#include "kernels/machine.h"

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

// A part has up to `width` units. Odd steps run backwards, and so begin with the weights that are still in the cache.
template <typename Task>
void for_parts(Team& team, Index rows, Index units, Index width, Index step, const Task& task) {
  const Index groups = row_groups(team, rows, kGroupRows), blocks = ceil_div(units, width);
  const bool backwards = step % 2 != 0;
  const auto part = [&](Index i) {
    const Index row = rows * (i / blocks) / groups, unit = i % blocks * width;
    task(Part{row, rows * (i / blocks + 1) / groups - row, unit, std::min(width, units - unit), backwards});
  };
  team.run(groups * blocks, step_work(rows, units), part, backwards);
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

void advance_single(Team& team, Index frame, Index n, const float* packed, const Frames& frames,
                    SingleSequence& single) {
  const Factor w = {{}, n, packed_recurrent_size(n) / n, false, packed};
  const float *terms = frames.terms[frame], *y = frames.y[frame];
  const auto operands = {terms, terms + n, terms + 2 * n, terms + 3 * n, y, frames.previous_c[frame]};
  const auto finish = [&](Index unit, Index units, const float* sums) {
    Cells cells = cells_of(frames, frame, n, {0, 1, unit, units});
    cells.sums = {&sums};
    active_simd().lstm_cells(cells);
  };
  single.run(team, {n, w, kGates, frames.previous_y[frame], y, operands}, std::cref(finish));
}

void retreat_single(Team& team, Index frame, const Factor& w, const GradientFrames& frames, SingleSequence& single) {
  const Index n = w.columns;
  const float* gates = frames.gates[frame];
  const auto operands = {gates, gates + n, gates + 2 * n, gates + 3 * n, frames.d_y[frame], frames.previous_c[frame]};
  const auto finish = [&](Index unit, Index units, const float* sums) {
    CellGradients cells = cells_of(frames, frame, n, {0, 1, unit, units});
    cells.d_y_from_next_step = {&sums};
    active_simd().lstm_cell_gradients(cells);
  };
  single.run(team, {n, w, 1, frames.d_gates[frame + 1], frames.d_gates[frame], operands}, std::cref(finish));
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

void advance(Team& team, const Schedule& schedule, Index step, Index n, const float* packed, const Frames& frames,
             SingleSequence& single) {
  const Simd& simd = active_simd();
  const Index first = schedule.begin(step), rows = schedule.rows(step);
  if (rows == 1 && SingleSequence::pays(team, n)) return advance_single(team, first, n, packed, frames, single);
  for_parts(team, rows, n, team.size() == 1 ? std::max(n, kTaskUnits) : kTaskUnits, step, [&](Part part) {
    const InRows previous_y = frames.previous_y.from(first + part.row, 0);
    simd.lstm_advance(cells_of(frames, first, n, part),
                      {n, second_half(n), previous_y, packed + part.unit * kGates * n, part.backwards});
  });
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

void retreat(Team& team, const Schedule& schedule, Index step, const Factor& w, const GradientFrames& frames,
             SingleSequence& single) {
  const Simd& simd = active_simd();
  const Index n = w.columns, first = schedule.begin(step), rows = schedule.rows(step);
  const Index next_rows = schedule.rows(step + 1);
  if (rows == 1 && next_rows == 1 && SingleSequence::pays(team, n)) {
    retreat_single(team, first, w, frames, single);
  } else {
    for_parts(team, rows, n, 2 * simd.panel_width, step, [&](Part part) {
      const CellGradients cells = cells_of(frames, first, n, part);
      const Index continued = std::clamp<Index>(next_rows - part.row, 0, part.rows);
      if (continued == 0) return simd.lstm_cell_gradients(cells);
      BlockProduct product = {continued,
                              w.depth,
                              part.units,
                              frames.d_gates.from(first + rows + part.row, 0),
                              packed_panels(simd, w, 0, part.unit),
                              {},
                              frames.d_state_y.from(part.row, part.unit)};
      product.cut = second_half(n);
      simd.lstm_retreat(cells, product, product.cut ? n : kRetreatDepth, part.backwards);
    });
  }
  if (step == 0) multiply(team, schedule.rows(0), frames.d_gates, w, {}, frames.d_state_y);
}

}  // namespace returnn_tf
