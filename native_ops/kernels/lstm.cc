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
  const Index groups = row_groups(rows, 16), blocks = ceil_div(units, kTaskUnits);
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

// Each has a row for each real frame, in the order of the schedule.
struct Frames {
  InRows terms, previous_y, previous_c;
  OutRows gates, y, c;
};

class Recurrence {
 public:
  Recurrence(Team& team, const Lstm& lstm, const Schedule& schedule, const Frames& frames)
      : team_(team), n_(lstm.units), schedule_(schedule), frames_(frames), w_(lstm.w, kGates * n_, n_) {
    // For one step, a packed copy of the weights would not pay.
    for (Index gate = 0; gate < kGates && schedule.steps() > 1; ++gate) {
      packed_.emplace_back(team, simd_, Factor{w_.from(0, gate * n_), n_, n_});
    }
  }

  void run(Index first_step, Index end_step) {
    if (schedule_.steps() == 1) {
      multiply(team_, schedule_.rows(0), frames_.previous_y, {w_.all(), n_, kGates * n_}, frames_.terms, frames_.gates);
    }
    for (Index step = first_step; step < end_step; ++step) {
      for_parts(team_, schedule_.rows(step), n_, step,
                [&](Part part) { advance(schedule_.begin(step) + part.row, part); });
    }
  }

 private:
  void advance(Index at, Part part) const {
    const auto [terms, previous_y, previous_c, gates, y, c] = frames_;
    for (size_t gate = 0; gate < packed_.size(); ++gate) {
      const Index column = gate * n_ + part.unit;
      packed_[gate].multiply(part.rows, previous_y.from(at, 0), part.unit, part.units, terms.from(at, column),
                             gates.from(at, column));
    }
    simd_.lstm_cells({part.rows, part.units, n_, previous_c.from(at, part.unit), gates.from(at, part.unit),
                      c.from(at, part.unit), y.from(at, part.unit)});
  }

  Team& team_;
  const Simd& simd_ = active_simd();
  const Index n_;
  const Schedule& schedule_;
  const Frames frames_;
  const RowList<const float> w_;
  std::vector<PackedFactor> packed_;
};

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

}  // namespace

void lstm_forward(const Lstm& lstm, const float* x, LstmFrames<float> out, float* last_c) {
  const Index n = lstm.units;
  const Schedule schedule(lstm);
  const RowList terms(x, kGates * n, schedule.frames);
  const RowList gates(out.gates, kGates * n, schedule.frames), y(out.y, n, schedule.frames),
      c(out.c, n, schedule.frames);
  const RowList previous_y = schedule.previous(lstm.y0, out.y), previous_c = schedule.previous(lstm.c0, out.c);
  Team team;
  Recurrence(team, lstm, schedule, {terms.all(), previous_y.all(), previous_c.all(), gates.all(), y.all(), c.all()})
      .run(0, schedule.steps());
  fill_masked_frames(team, lstm, schedule, out, last_c);
}

void projected_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c) {
  const Index n = lstm.units, chunk_rows = std::max<Index>(384, (1 << 16) / (n + 1));
  const Schedule schedule(lstm);
  const std::vector<Index> chunks = chunks_of(schedule, chunk_rows);
  // The gates of one chunk take the place of those before, and each c that of the step before: all stays in the cache.
  const Buffer scratch(std::min<Index>(chunk_rows + lstm.batch, schedule.frames.size()) * kGates * n);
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
  const RowList previous_y = schedule.previous(lstm.y0, y), w(input.w, kGates * n, input.width);
  std::copy_n(lstm.c0, lstm.batch * n, last_c);

  Team team;
  Factor weights = {w.all(), input.width, kGates * n};
  const Buffer packed(chunks.size() > 3 ? packed_size(active_simd(), weights) : 0);
  if (chunks.size() > 3) {
    pack_whole(team, active_simd(), weights, packed.get());
    weights.packed = packed.get();
  }
  Recurrence recurrence(team, lstm, schedule,
                        {gates.all(), previous_y.all(), c.all(), gates.all(), outputs.all(), c.all()});
  for (size_t chunk = 0; chunk + 1 < chunks.size(); ++chunk) {
    const Index first = schedule.begin(chunks[chunk]), rows = schedule.begin(chunks[chunk + 1]) - first;
    multiply(team, rows, x.from(first, 0), weights, {}, gates.from(first, 0), input.b);
    recurrence.run(chunks[chunk], chunks[chunk + 1]);
  }
  for (Index frame = 0; frame < lstm.frames * lstm.batch; ++frame) {
    if (!schedule.is_real(frame)) std::fill_n(y + frame * n, n, 0.0f);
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
    const PackedFactor weights(team, simd, w_transposed);
    for (Index next = schedule.steps(); next >= 0; --next) {
      for_parts(team, schedule.rows(std::max<Index>(next - 1, 0)), n, next, [&](Part part) {
        const Index continued = std::min(part.rows, schedule.rows(next) - part.row);
        if (continued > 0) {
          weights.multiply(continued, d_gates.from(schedule.begin(next) + part.row, 0), part.unit, part.units, {},
                           d_state_y.from(part.row, part.unit));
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
