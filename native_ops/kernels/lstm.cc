#include "kernels/lstm.h"

#include <algorithm>

#include "kernels/lstm_steps.h"

namespace returnn_tf {
namespace {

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

void run_steps(Team& team, const Lstm& lstm, const Schedule& schedule, const float* x, LstmFrames<float> out) {
  const Index n = lstm.units;
  const RowList terms(x, kGates * n, schedule.frames);
  const RowList gates(out.gates, kGates * n, schedule.frames), y(out.y, n, schedule.frames),
      c(out.c, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, y.all()), previous_c = schedule.previous(lstm.c0, c.all());
  const Frames frames = {terms.all(), previous_y.all(), previous_c.all(), gates.all(), y.all(), c.all()};
  if (schedule.steps() == 1) return advance_once(team, schedule.rows(0), n, lstm.w, frames);
  const Buffer packed(packed_recurrent_size(n));
  pack_recurrent_weights(team, n, lstm.w, packed.get());
  SingleSequence single;
  for (Index step = 0, end = schedule.steps(); step < end;) {
    step = advance(team, schedule, step, end, n, packed.get(), frames, single);
  }
}

}  // namespace

void lstm_forward(const Lstm& lstm, const float* x, LstmFrames<float> out, float* last_c) {
  const Schedule schedule(lstm);
  Team team;
  if (schedule.steps() > 0) run_steps(team, lstm, schedule, x, out);
  fill_masked_frames(team, lstm, schedule, out, last_c);
}

void lstm_backward(const Lstm& lstm, LstmFrames<const float> forward, const float* d_y, const float* d_last_c,
                   LstmGradients d) {
  const Index n = lstm.units;
  const Schedule schedule(lstm);
  Team team;
  std::fill_n(d.y0, lstm.batch * n, 0.0f);
  std::copy_n(d_last_c, lstm.batch * n, d.c0);

  const RowList gates(forward.gates, kGates * n, schedule.frames), c(forward.c, n, schedule.frames);
  const RowList d_outputs(d_y, n, schedule.frames), previous_c = schedule.previous(lstm.c0, c.all());
  const RowList d_gates(d.x, kGates * n, schedule.frames);
  const RowList d_state_y(d.y0, n, schedule.sequences), d_state_c(d.c0, n, schedule.sequences);
  const GradientFrames frames = {previous_c.all(), gates.all(),     c.all(),        d_outputs.all(),
                                 d_gates.all(),    d_state_y.all(), d_state_c.all()};
  const TransposedWeights w(team, lstm, schedule.steps());
  SingleSequence single;
  for (Index left = schedule.steps(); left > 0;) left = retreat(team, schedule, left, w.factor(), frames, single);

  const RowList previous_y = schedule.previous(lstm.y0, RowList(forward.y, n, schedule.frames).all());
  weight_gradients(team, {{previous_y.all(), n, d.w}}, {d_gates.all(), d_gates.size(), kGates * n}, nullptr);
  schedule.clear_masked(d.x, kGates * n);
}

}  // namespace returnn_tf
