#include <algorithm>

#include "kernels/lstm.h"
#include "kernels/lstm_schedule.h"
#include "kernels/lstm_tasks.h"
#include "kernels/machine.h"
#include "kernels/matmul.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

// Writes d.x. The gradients of the state travel back through d.y0 and d.c0.
void run_back(Team& team, const Lstm& lstm, const Schedule& schedule, const Factor& w_transposed,
              LstmFrames<const float> forward, const float* d_y, LstmGradients d) {
  const Index n = lstm.units;
  const Simd& simd = active_simd();
  const RowList gates(forward.gates, kGates * n, schedule.frames), c(forward.c, n, schedule.frames);
  const RowList d_outputs(d_y, n, schedule.frames), previous_c = schedule.previous(lstm.c0, forward.c);
  const RowList d_gates(d.x, kGates * n, schedule.frames);
  const RowList d_state_y(d.y0, n, schedule.sequences), d_state_c(d.c0, n, schedule.sequences);
  for (Index step = schedule.steps() - 1; step >= 0; --step) {
    for_parts(team, schedule.rows(step), n, 2 * simd.panel_width, step, [&](Part part) {
      const Index at = schedule.begin(step) + part.row, unit = part.unit;
      const Index continued = std::clamp<Index>(schedule.rows(step + 1) - part.row, 0, part.rows);
      const CellGradients cells = {part.rows,
                                   part.units,
                                   n,
                                   previous_c.from(at, unit),
                                   gates.from(at, unit),
                                   c.from(at, unit),
                                   d_outputs.from(at, unit),
                                   d_state_y.from(part.row, unit),
                                   d_state_c.from(part.row, unit),
                                   d_gates.from(at, unit)};
      if (continued == 0) return simd.lstm_cell_gradients(cells);
      simd.lstm_retreat(cells,
                        {continued,
                         kGates * n,
                         part.units,
                         d_gates.from(schedule.begin(step + 1) + part.row, 0),
                         packed_panels(simd, w_transposed, 0, unit),
                         {},
                         d_state_y.from(part.row, unit)},
                        part.backwards);
    });
  }
  multiply(team, schedule.rows(0), d_gates.all(), w_transposed, {}, d_state_y.all());
}

}  // namespace

void lstm_backward(const Lstm& lstm, LstmFrames<const float> forward, const float* d_y, const float* d_last_c,
                   LstmGradients d) {
  const Index n = lstm.units;
  const Simd& simd = active_simd();
  const Schedule schedule(lstm);
  Team team;
  std::fill_n(d.y0, lstm.batch * n, 0.0f);
  std::copy_n(d_last_c, lstm.batch * n, d.c0);

  const RowList w(lstm.w, kGates * n, n);
  Factor w_transposed = {w.all(), kGates * n, n, true};
  const bool is_reused = schedule.steps() > 1;
  const Buffer packed(is_reused ? packed_size(simd, w_transposed) : 0);
  if (is_reused) {
    pack_whole(team, simd, w_transposed, packed.get());
    w_transposed.packed = packed.get();
  }
  run_back(team, lstm, schedule, w_transposed, forward, d_y, d);

  const RowList d_gates(d.x, kGates * n, schedule.frames);
  multiply_transposed(team, schedule.previous(lstm.y0, forward.y).all(), n,
                      {d_gates.all(), Index(schedule.frames.size()), kGates * n}, d.w, nullptr);
  schedule.clear_masked(d.x, kGates * n);
}

}  // namespace returnn_tf
