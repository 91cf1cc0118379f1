#include "kernels/lstm.h"

#include <algorithm>

#include "kernels/lstm_schedule.h"
#include "kernels/machine.h"
#include "kernels/matmul.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kGates = 4;
constexpr Index kTaskUnits = 32;  // a multiple of every panel width
constexpr Index kGroupRows = 16, kSmallUnits = 160;
constexpr double kCellWork = 200;  // one unit's gates, in multiply-adds

// With few rows, reading the weights takes longer than multiplying.
double step_work(Index rows, Index units) { return (rows + 2.0) * units * kGates * units + kCellWork * rows * units; }

// The rows and units of one task of a step.
struct Part {
  Index row, rows, unit, units;
};

// Odd steps run backwards, and so begin with the weights that are still in the cache.
template <typename Task>
void for_parts(Team& team, Index rows, Index units, Index step, const Task& task) {
  const Index groups = row_groups(team, rows, kGroupRows), blocks = ceil_div(units, kTaskUnits);
  const auto part = [&](Index i) {
    const Index row = rows * (i / blocks) / groups, unit = i % blocks * kTaskUnits;
    task(Part{row, rows * (i / blocks + 1) / groups - row, unit, std::min(kTaskUnits, units - unit)});
  };
  team.run(groups * blocks, step_work(rows, units), part, step % 2 != 0);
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

// Each has a row for each real frame, in the order of the schedule.
struct Frames {
  InRows terms, previous_y, previous_c;
  OutRows gates, y, c;
};

// `packed` is from `pack_recurrent_weights`. If it is null, the gates hold all their terms already.
void advance(Team& team, const Schedule& schedule, Index step, Index n, const float* packed, const Frames& frames) {
  const Simd& simd = active_simd();
  for_parts(team, schedule.rows(step), n, step, [&](Part part) {
    const Index at = schedule.begin(step) + part.row, unit = part.unit;
    for (Index gate = 0; gate < kGates && packed; ++gate) {
      multiply_packed(simd, part.rows, n, frames.previous_y.from(at, 0),
                      packed + gate * n * round_up(n, simd.panel_width), unit, part.units,
                      frames.terms.from(at, gate * n + unit), frames.gates.from(at, gate * n + unit));
    }
    simd.lstm_cells({part.rows, part.units, n, frames.previous_c.from(at, unit), frames.gates.from(at, unit),
                     frames.c.from(at, unit), frames.y.from(at, unit)});
  });
}

void pack_gates(Team& team, Index n, const float* w, float* packed) {
  const RowList rows(w, kGates * n, n);
  for (Index gate = 0; gate < kGates; ++gate) {
    pack_whole(team, active_simd(), {rows.from(0, gate * n), n, n}, packed + gate * packed_recurrent_size(n) / kGates);
  }
}

// The first step of each run of steps that has about `rows` real frames, and then the number of steps.
std::vector<Index> chunks_of(const Schedule& schedule, Index rows) {
  const Index size = schedule.frames.empty() ? 1 : even_part(schedule.frames.size(), rows);
  std::vector<Index> starts{0};
  for (Index step = 1; step < schedule.steps(); ++step) {
    if (schedule.begin(step) - schedule.begin(starts.back()) >= size) starts.push_back(step);
  }
  starts.push_back(schedule.steps());
  return starts;
}

// Writes the real frames of y. `last_c` comes in as c0.
void run_in_chunks(Team& team, const Lstm& lstm, const Schedule& schedule, const Projection& input, float* y,
                   float* last_c) {
  const Index n = lstm.units, chunk_rows = n <= kSmallUnits ? 96 : 384;
  const std::vector<Index> chunks = chunks_of(schedule, chunk_rows);
  // The gates of one chunk take the place of those before, and each c that of the step before: all stays in the cache.
  const Buffer scratch(std::min<Index>(chunk_rows + schedule.rows(0), schedule.frames.size()) * kGates * n);
  RowList<const float> x;
  RowList<float> gates, c;
  for (size_t chunk = 0; chunk + 1 < chunks.size(); ++chunk) {
    for (Index first = schedule.begin(chunks[chunk]), i = first; i < schedule.begin(chunks[chunk + 1]); ++i) {
      const Index t = schedule.frames[i] / lstm.batch, b = schedule.frames[i] % lstm.batch;
      x.append(input.x + (input.is_batch_major ? b * lstm.frames + t : schedule.frames[i]) * input.width);
      gates.append(scratch.get() + (i - first) * kGates * n);
      c.append(last_c + b * n);
    }
  }
  const RowList outputs(y, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, y);
  const Frames frames = {gates.all(), previous_y.all(), c.all(), gates.all(), outputs.all(), c.all()};
  for (size_t chunk = 0; chunk + 1 < chunks.size(); ++chunk) {
    const Index first = schedule.begin(chunks[chunk]), rows = schedule.begin(chunks[chunk + 1]) - first;
    multiply(team, rows, x.from(first, 0), {{}, input.width, kGates * n, false, input.w}, {}, gates.from(first, 0),
             input.b);
    for (Index step = chunks[chunk]; step < chunks[chunk + 1]; ++step) advance(team, schedule, step, n, lstm.w, frames);
  }
}

}  // namespace

Index packed_recurrent_size(Index units) { return kGates * packed_size(active_simd(), {{}, units, units}); }

void pack_recurrent_weights(Index units, const float* w, float* packed) {
  Team team;
  pack_gates(team, units, w, packed);
}

void lstm_forward(const Lstm& lstm, const float* x, LstmFrames<float> out, float* last_c) {
  const Index n = lstm.units;
  const Schedule schedule(lstm);
  const RowList terms(x, kGates * n, schedule.frames);
  const RowList gates(out.gates, kGates * n, schedule.frames), y(out.y, n, schedule.frames),
      c(out.c, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, out.y), previous_c = schedule.previous(lstm.c0, out.c);
  const Frames frames = {terms.all(), previous_y.all(), previous_c.all(), gates.all(), y.all(), c.all()};
  Team team;
  if (schedule.steps() == 1) {  // the weights are used once, so a packed copy would not pay
    multiply(team, schedule.rows(0), previous_y.all(), {RowList(lstm.w, kGates * n, n).all(), n, kGates * n},
             terms.all(), gates.all());
    advance(team, schedule, 0, n, nullptr, frames);
  } else if (schedule.steps() > 1) {
    const Buffer packed(packed_recurrent_size(n));
    pack_gates(team, n, lstm.w, packed.get());
    for (Index step = 0; step < schedule.steps(); ++step) advance(team, schedule, step, n, packed.get(), frames);
  }
  fill_masked_frames(team, lstm, schedule, out, last_c);
}

void projected_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c) {
  std::copy_n(lstm.c0, lstm.batch * lstm.units, last_c);
  const Schedule schedule(lstm);
  Team team;
  // Small weights fit the cache of every core. So each takes whole sequences, and never waits for another.
  const Index groups = lstm.units <= kSmallUnits ? Index(schedule.sequences.size()) / kGroupRows : 0;
  if (groups < 2) {
    run_in_chunks(team, lstm, schedule, input, y, last_c);
  } else {
    team.run(groups, step_work(schedule.frames.size(), lstm.units), [&](Index group) {
      std::vector<float> mask(lstm.frames * lstm.batch);
      for (size_t row = group; row < schedule.sequences.size(); row += groups) {
        for (size_t frame = schedule.sequences[row]; frame < mask.size(); frame += lstm.batch)
          mask[frame] = lstm.mask[frame];
      }
      Lstm own = lstm;
      own.mask = mask.data();
      Team alone(true);
      run_in_chunks(alone, own, Schedule(own), input, y, last_c);
    });
  }
  for (Index frame = 0; frame < lstm.frames * lstm.batch; ++frame) {
    if (!schedule.is_real(frame)) std::fill_n(y + frame * lstm.units, lstm.units, 0.0f);
  }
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
    const Buffer packed(packed_size(simd, w_transposed));
    pack_whole(team, simd, w_transposed, packed.get());
    for (Index next = schedule.steps(); next >= 0; --next) {
      for_parts(team, schedule.rows(std::max<Index>(next - 1, 0)), n, next, [&](Part part) {
        const Index continued = std::min(part.rows, schedule.rows(next) - part.row);
        if (continued > 0) {
          multiply_packed(simd, continued, kGates * n, d_gates.from(schedule.begin(next) + part.row, 0), packed.get(),
                          part.unit, part.units, {}, d_state_y.from(part.row, part.unit));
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
