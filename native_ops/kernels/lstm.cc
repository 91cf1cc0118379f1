#include "kernels/lstm.h"

#include <algorithm>
#include <cstring>

#include "kernels/lstm_schedule.h"
#include "kernels/lstm_tasks.h"
#include "kernels/machine.h"
#include "kernels/matmul.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskUnits = 32;  // a multiple of every vector size

Index vector_size() { return active_simd().panel_width / 2; }

// Into the layout that `Recurrence` describes.
void pack_gates(Team& team, Index n, const float* w, float* packed) {
  constexpr Index kQuad = 4, kRows = 16;
  const Index lanes = vector_size();
  team.run(ceil_div(n, kRows), 8.0 * kGates * n * n, [&](Index task) {
    for (Index gate = 0; gate < kGates; ++gate) {
      for (Index unit = 0; unit < n; unit += lanes) {
        for (Index k = task * kRows; k < std::min(n, (task + 1) * kRows); ++k) {
          const float* source = w + (k * kGates + gate) * n + unit;
          float* target = packed + unit * kGates * n + ((gate / 2 * n + k) * 2 + gate % 2) * lanes;
          if (unit + lanes <= n) {
            for (Index i = 0; i < lanes; i += kQuad) std::memcpy(target + i, source + i, kQuad * sizeof(float));
          } else {
            std::fill(std::copy_n(source, n - unit, target), target + lanes, 0.0f);
          }
        }
      }
    }
  });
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

// `packed` is from `pack_gates`. If it is null, the terms are complete already.
void advance(Team& team, const Schedule& schedule, Index step, Index n, const float* packed, const Frames& frames) {
  const Simd& simd = active_simd();
  for_parts(team, schedule.rows(step), n, team.size() == 1 ? std::max(n, kTaskUnits) : kTaskUnits, step,
            [&](Part part) {
              const Index at = schedule.begin(step) + part.row, unit = part.unit;
              const Cells cells = {part.rows,
                                   part.units,
                                   n,
                                   frames.terms.from(at, unit),
                                   frames.previous_c.from(at, unit),
                                   frames.gates.from(at, unit),
                                   frames.c.from(at, unit),
                                   frames.y.from(at, unit)};
              if (!packed) return simd.lstm_cells(cells);
              simd.lstm_advance(cells, {n, frames.previous_y.from(at, 0), packed + unit * kGates * n, part.backwards});
            });
}

// `packed` is null for a single step, where a packed copy of the weights would not pay.
void run_storing(Team& team, const Lstm& lstm, const Schedule& schedule, const float* packed, const float* x,
                 LstmFrames<float> out) {
  const Index n = lstm.units;
  const RowList terms(x, kGates * n, schedule.frames);
  const RowList gates(out.gates, kGates * n, schedule.frames), y(out.y, n, schedule.frames),
      c(out.c, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, out.y), previous_c = schedule.previous(lstm.c0, out.c);
  Frames frames = {terms.all(), previous_y.all(), previous_c.all(), gates.all(), y.all(), c.all()};
  if (!packed) {
    multiply(team, schedule.rows(0), previous_y.all(), {RowList(lstm.w, kGates * n, n).all(), n, kGates * n},
             terms.all(), gates.all());
    frames.terms = gates.all();
  }
  for (Index step = 0; step < schedule.steps(); ++step) advance(team, schedule, step, n, packed, frames);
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

bool weights_stay_cached(const Lstm& lstm, const Projection& input) {
  return kGates * lstm.units * (lstm.units + input.width) <= 3 * cache_size() / 2;
}

// Writes the real frames of y. `last_c` comes in as c0.
void run_in_chunks(Team& team, const Lstm& lstm, const Schedule& schedule, const Projection& input, float* y,
                   float* last_c) {
  const Index n = lstm.units, stride = kGates * n + kLine;
  const Index chunk_rows = weights_stay_cached(lstm, input) ? 96 : 384;
  const std::vector<Index> chunks = chunks_of(schedule, chunk_rows);
  // The terms of one chunk take the place of those before, and each c that of the step before: all stays in the cache.
  const Buffer scratch(std::min<Index>(chunk_rows + schedule.rows(0), schedule.frames.size()) * stride);
  RowList<const float> x;
  RowList<float> terms, c;
  for (size_t chunk = 0; chunk + 1 < chunks.size(); ++chunk) {
    for (Index first = schedule.begin(chunks[chunk]), i = first; i < schedule.begin(chunks[chunk + 1]); ++i) {
      const Index t = schedule.frames[i] / lstm.batch, b = schedule.frames[i] % lstm.batch;
      x.append(input.x + (input.is_batch_major ? b * lstm.frames + t : schedule.frames[i]) * input.width);
      terms.append(scratch.get() + (i - first) * stride);
      c.append(last_c + b * n);
    }
  }
  const RowList outputs(y, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, y);
  const Frames frames = {terms.all(), previous_y.all(), c.all(), {}, outputs.all(), c.all()};
  for (size_t chunk = 0; chunk + 1 < chunks.size(); ++chunk) {
    const Index first = schedule.begin(chunks[chunk]), rows = schedule.begin(chunks[chunk + 1]) - first;
    multiply(team, rows, x.from(first, 0), {{}, input.width, kGates * n, false, input.w}, {}, terms.from(first, 0),
             input.b);
    for (Index step = chunks[chunk]; step < chunks[chunk + 1]; ++step) advance(team, schedule, step, n, lstm.w, frames);
  }
}

}  // namespace

Index packed_recurrent_size(Index units) { return kGates * units * round_up(units, vector_size()); }

void pack_recurrent_weights(Index units, const float* w, float* packed) {
  Team team;
  pack_gates(team, units, w, packed);
}

void lstm_forward(const Lstm& lstm, const float* x, LstmFrames<float> out, float* last_c) {
  const Schedule schedule(lstm);
  Team team;
  if (schedule.steps() == 1) {
    run_storing(team, lstm, schedule, nullptr, x, out);
  } else if (schedule.steps() > 1) {
    const Buffer packed(packed_recurrent_size(lstm.units));
    pack_gates(team, lstm.units, lstm.w, packed.get());
    run_storing(team, lstm, schedule, packed.get(), x, out);
  }
  fill_masked_frames(team, lstm, schedule, out, last_c);
}

void projected_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c) {
  std::copy_n(lstm.c0, lstm.batch * lstm.units, last_c);
  const Schedule schedule(lstm);
  Team team;
  // If the weights cost little to read, each thread takes whole sequences, and never waits for another.
  const Index mean_rows = schedule.frames.size() / std::max<Index>(schedule.steps(), 1), groups = team.size();
  if (groups > 1 && mean_rows >= groups * (weights_stay_cached(lstm, input) ? kGroupRows / 2 : kGroupRows)) {
    team.run(groups, step_work(schedule.frames.size(), lstm.units), [&](Index group) {
      Team alone(true);
      run_in_chunks(alone, lstm, Schedule(lstm, group, groups), input, y, last_c);
    });
  } else {
    run_in_chunks(team, lstm, schedule, input, y, last_c);
  }
  schedule.clear_masked(y, lstm.units);
}

}  // namespace returnn_tf
