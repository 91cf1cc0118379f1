#include "kernels/lstm.h"

#include <algorithm>

#include "kernels/lstm_schedule.h"
#include "kernels/machine.h"
#include "kernels/matmul.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kGates = 4;
constexpr Index kTaskUnits = 32;   // a multiple of every panel width
constexpr double kCellWork = 200;  // one unit's gates, in multiply-adds

// The rows and units of one task of a step.
struct Part {
  Index row, rows, unit, units;
};

// Odd steps run backwards, and so begin with the weights that are still in the cache.
template <typename Task>
void for_parts(Team& team, Index rows, Index units, Index step, const Task& task) {
  const Index groups = row_groups(rows, MINR), blocks = ceil_div(units, kTaskUnits);
  // With few rows, reading the weights takes longer than multiplying.
  const double work = (rows + 2.0) * units * kGates * units + kCellWork * rows * units;
  const auto part = [&](Index i) {
    const Index row = rows * (i / blocks) / groups, unit = i % blocks * kTaskUnits;
    task(Part{row, rows * (i / blocks + 1) / groups - row, unit, std::min(kTaskUnits, units - unit)});
  };
  team.run(groups * blocks, work, part, step % 2 != 0);
}

void fill_masked_frames(Team& team, const Lstm& lstm, const Schedule& schedule, LstmFrames<float> out, float* last_c) {
  const Index n = lstm.units, masked = lstm.frames * lstm.batch - schedule.frames.size();
  team.run(lstm.batch, 50.0 * masked * n, [&](Index b) {
    const float* c = lstm.c0 + b * n;
    for (Index i = 0; i < lstm.frames; ++i) {
      const Index frame = schedule.frame(i, b);
      if (schedule.is_real(frame)) {
        c = out.c + frame * n;
      } else {
        std::copy_n(c, n, out.c + frame * n);
        std::fill_n(out.y + frame * n, n, 0.0f);
        std::fill_n(out.gates + frame * kGates * n, kGates * n, 0.0f);
      }
    }
    std::copy_n(c, n, last_c + b * n);
  });
}

}  // namespace

void lstm_forward(const Lstm& lstm, const float* x, LstmFrames<float> out, float* last_c) {
  const Index n = lstm.units;
  const Simd& simd = active_simd();
  const Schedule schedule(lstm);
  const RowList w(lstm.w, kGates * n, n), inputs(x, kGates * n, schedule.frames);
  const RowList gates(out.gates, kGates * n, schedule.frames);
  const RowList y(out.y, n, schedule.frames), c(out.c, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, out.y), previous_c = schedule.previous(lstm.c0, out.c);
  Team team;

  const auto activate = [&](Index step, Part part) {
    const Index at = schedule.begin(step) + part.row, unit = part.unit;
    simd.lstm_cells({part.rows, part.units, n, previous_c.from(at, unit), gates.from(at, unit), c.from(at, unit), y.from(at, unit)});
  };
  if (schedule.steps() == 1) {  // the weights are used once, so a packed copy would not pay
    multiply(team, schedule.rows(0), previous_y.all(), {w.all(), n, kGates * n}, inputs.all(), gates.all());
    for_parts(team, schedule.rows(0), n, 0, [&](Part part) { activate(0, part); });
  } else if (schedule.steps() > 1) {
    const auto pack_gate = [&](Index gate) { return PackedFactor(team, simd, {w.from(0, gate * n), n, n}); };
    const PackedFactor weights[kGates] = {pack_gate(0), pack_gate(1), pack_gate(2), pack_gate(3)};
    for (Index step = 0; step < schedule.steps(); ++step) {
      for_parts(team, schedule.rows(step), n, step, [&](Part part) {
        const Index at = schedule.begin(step) + part.row;
        for (Index gate = 0; gate < kGates; ++gate) {
          const Index column = gate * n + part.unit;
          weights[gate].multiply(part.rows, previous_y.from(at, 0), part.unit, part.units, inputs.from(at, column), gates.from(at, column));
        }
        activate(step, part);
      });
    }
  }
  fill_masked_frames(team, lstm, schedule, out, last_c);
}

void lstm_backward(const Lstm& lstm, LstmFrames<const float> forward, const float* d_y, const float* d_last_c,
                   LstmGradients d) {
  const Index n = lstm.units;
  const Simd& simd = active_simd();
  const Schedule schedule(lstm);
  const RowList w(lstm.w, kGates * n, n), gates(forward.gates, kGates * n, schedule.frames);
  const RowList c(forward.c, n, schedule.frames), d_outputs(d_y, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, forward.y), previous_c = schedule.previous(lstm.c0, forward.c);
  const RowList d_gates(d.x, kGates * n, schedule.frames);
  const Factor w_transposed = {w.all(), kGates * n, n, true};
  Team team;

  // The gradients of the state travel back through d.y0 and d.c0.
  const RowList d_state_y(d.y0, n, schedule.sequences), d_state_c(d.c0, n, schedule.sequences);
  std::fill_n(d.y0, lstm.batch * n, 0.0f);
  std::copy_n(d_last_c, lstm.batch * n, d.c0);

  const auto differentiate = [&](Index step, Part part) {
    const Index at = schedule.begin(step) + part.row, unit = part.unit;
    simd.lstm_cell_gradients({part.rows, part.units, n, previous_c.from(at, unit), gates.from(at, unit),
                              c.from(at, unit), d_outputs.from(at, unit), d_state_y.from(part.row, unit),
                              d_state_c.from(part.row, unit), d_gates.from(at, unit)});
  };
  if (schedule.steps() == 1) {
    for_parts(team, schedule.rows(0), n, 0, [&](Part part) { differentiate(0, part); });
    multiply(team, schedule.rows(0), d_gates.all(), w_transposed, {}, d_state_y.all());
  } else if (schedule.steps() > 1) {
    const PackedFactor weights(team, simd, w_transposed);
    for (Index next = schedule.steps(); next >= 0; --next) {
      for_parts(team, schedule.rows(std::max<Index>(next - 1, 0)), n, next, [&](Part part) {
        const Index continued = std::min(part.rows, schedule.rows(next) - part.row);
        if (continued > 0) {
          weights.multiply(continued, d_gates.from(schedule.begin(next) + part.row, 0), part.unit, part.units, {}, d_state_y.from(part.row, part.unit));
        }
        if (next > 0) differentiate(next - 1, part);
      });
    }
  }

  const Index real_frames = schedule.frames.size();
  multiply_transposed(team, previous_y.all(), n, {d_gates.all(), real_frames, kGates * n}, d.w, nullptr);
  for (Index frame = 0; frame < lstm.frames * lstm.batch; ++frame) {
    if (!schedule.is_real(frame)) std::fill_n(d.x + frame * kGates * n, kGates * n, 0.0f);
  }
}

}  // namespace returnn_tf
