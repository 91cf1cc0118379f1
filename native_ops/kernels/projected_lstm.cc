#include "kernels/projected_lstm.h"

#include <algorithm>
#include <utility>

#include "kernels/lstm_groups.h"

namespace returnn_tf {
namespace {

// For each frame of [T, B] that is real, its row of the tape.
std::vector<Index> tape_rows(const Lstm& lstm, const Schedule& schedule) {
  std::vector<Index> rows(lstm.frames * lstm.batch);
  for (size_t frame = 1; frame < rows.size(); ++frame) rows[frame] = rows[frame - 1] + schedule.is_real(frame - 1);
  return rows;
}

// For each frame of [T, B], its row of x.
std::vector<Index> input_rows(const Lstm& lstm, const Projection& input) {
  std::vector<Index> rows(lstm.frames * lstm.batch);
  for (Index t = 0, frame = 0; t < lstm.frames; ++t) {
    for (Index b = 0; b < lstm.batch; ++b, ++frame) rows[frame] = input.is_batch_major ? b * lstm.frames + t : frame;
  }
  return rows;
}

// The rows of `data` that a table names for the frames of the schedule.
template <typename T>
RowList<T> scheduled(const Schedule& schedule, T* data, Index width, const std::vector<Index>& table) {
  RowList<T> list;
  list.reserve(schedule.frames.size());
  for (const Index frame : schedule.frames) list.append(data + table[frame] * width);
  return list;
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
  return stays_cached(kGates * lstm.units * (lstm.units + input.width));
}

struct Forward {
  const Lstm& lstm;
  const Projection& input;
  float *y, *last_c;
  Tape<float> tape;  // may be null
  std::vector<Index> input_rows, tape_rows;
  bool is_projected = false;  // the tape holds all terms already
};

// It projects a chunk of frames at a time, whose terms are then still in the cache when their steps come.
class ForwardPass {
 public:
  ForwardPass(Schedule schedule, const Forward& all)
      : schedule_(std::move(schedule)),
        all_(all),
        n_(all.lstm.units),
        chunks_(chunks_of(schedule_, weights_stay_cached(all.lstm, all.input) ? 96 : 1024)),
        x_(scheduled(schedule_, all.input.x, all.input.width, all.input_rows)),
        y_(all.y, n_, schedule_.frames) {
    all.tape.gates ? use_tape() : use_scratch();
    previous_y_ = schedule_.previous(all.lstm.y0, y_.all());
    previous_c_ = schedule_.previous(all.lstm.c0, c_.all());
  }

  bool is_done() const { return step_ == schedule_.steps(); }

  void proceed(Team& team) {
    if (step_ == chunks_[chunk_]) project(team, chunks_[++chunk_]);
    const OutRows gates = all_.tape.gates ? terms_.all() : OutRows{};
    step_ = advance(team, schedule_, step_, chunks_[chunk_], n_, all_.lstm.w,
                    {terms_.all(), previous_y_.all(), previous_c_.all(), gates, y_.all(), c_.all()}, single_);
    for (Index row = schedule_.rows(step_); gates && row < schedule_.rows(step_ - 1); ++row) {
      std::copy_n(c_.all()[schedule_.begin(step_ - 1) + row], n_, all_.last_c + schedule_.sequences[row] * n_);
    }
  }

 private:
  void use_tape() {
    terms_ = scheduled(schedule_, all_.tape.gates, kGates * n_, all_.tape_rows);
    c_ = scheduled(schedule_, all_.tape.c, n_, all_.tape_rows);
  }

  // The terms of one chunk take the place of those before, and each c that of the step before.
  void use_scratch() {
    const Index stride = kGates * n_ + kLine;
    Index most_rows = 0;
    for (size_t i = 1; i < chunks_.size(); ++i) {
      most_rows = std::max(most_rows, schedule_.begin(chunks_[i]) - schedule_.begin(chunks_[i - 1]));
    }
    scratch_ = Buffer(most_rows * stride);
    for (size_t i = 1; i < chunks_.size(); ++i) {
      float* terms = scratch_.get();
      for (Index step = chunks_[i - 1]; step < chunks_[i]; ++step) {
        for (Index row = 0; row < schedule_.rows(step); ++row, terms += stride) {
          terms_.append(terms);
          c_.append(all_.last_c + schedule_.sequences[row] * n_);
        }
      }
    }
  }

  void project(Team& team, Index end) {
    if (all_.is_projected) return;
    const Index first = schedule_.begin(step_);
    const Factor w = {{}, all_.input.width, kGates * n_, false, all_.input.w};
    multiply(team, schedule_.begin(end) - first, x_.from(first, 0), w, {}, terms_.from(first, 0), all_.input.b);
  }

  const Schedule schedule_;
  const Forward& all_;
  const Index n_;
  const std::vector<Index> chunks_;
  Buffer scratch_{0};
  RowList<const float> x_, previous_y_, previous_c_;
  RowList<float> y_, terms_, c_;
  SingleSequence single_;
  Index step_ = 0, chunk_ = 0;
};

void run_forward(Team& team, const Schedule& schedule, const Forward& all) {
  std::copy_n(all.lstm.c0, all.lstm.batch * all.lstm.units, all.last_c);
  run_in_groups<ForwardPass>(team, all.lstm, schedule, all);
  schedule.clear_masked(all.y, all.lstm.units);
}

struct Backward {
  const Lstm& lstm;
  const Factor& w;
  Tape<const float> tape;
  const std::vector<Index>& tape_rows;
  const float* d_y;
  TapedLstmGradients d;
};

class BackwardPass {
 public:
  BackwardPass(Schedule schedule, const Backward& all)
      : schedule_(std::move(schedule)),
        w_(all.w),
        gates_(scheduled(schedule_, all.tape.gates, w_.depth, all.tape_rows)),
        c_(scheduled(schedule_, all.tape.c, w_.columns, all.tape_rows)),
        previous_c_(schedule_.previous(all.lstm.c0, c_.all())),
        d_y_(all.d_y, w_.columns, schedule_.frames),
        d_terms_(scheduled(schedule_, all.d.terms, w_.depth, all.tape_rows)),
        d_y0_(all.d.y0, w_.columns, schedule_.sequences),
        d_c0_(all.d.c0, w_.columns, schedule_.sequences),
        steps_left_(schedule_.steps()) {}

  bool is_done() const { return steps_left_ == 0; }

  void proceed(Team& team) {
    steps_left_ = retreat(
        team, schedule_, steps_left_, w_,
        {previous_c_.all(), gates_.all(), c_.all(), d_y_.all(), d_terms_.all(), d_y0_.all(), d_c0_.all()}, single_);
  }

 private:
  const Schedule schedule_;
  const Factor& w_;
  const RowList<const float> gates_, c_, previous_c_, d_y_;
  const RowList<float> d_terms_, d_y0_, d_c0_;
  SingleSequence single_;
  Index steps_left_;
};

}  // namespace

void projected_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c) {
  Team team;
  run_forward(team, Schedule(lstm), {lstm, input, y, last_c, {}, input_rows(lstm, input), {}});
}

Index real_frames(const Lstm& lstm) { return Schedule(lstm).frames.size(); }

void taped_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c, Tape<float> tape) {
  const Index n = lstm.units;
  const Schedule schedule(lstm);
  const RowList w_rows(input.w, kGates * n, input.width);
  const Factor w = {w_rows.all(), input.width, kGates * n};
  // Large weights would push each other out of the shared cache, chunk after chunk. One product needs no packed copy.
  const bool in_chunks = weights_stay_cached(lstm, input);
  const Buffer packed_w(in_chunks ? packed_size(active_simd(), w) : 0), packed_recurrent(packed_recurrent_size(n));
  Lstm packed_lstm = lstm;
  Projection packed_input = input;
  packed_lstm.w = packed_recurrent.get();
  packed_input.w = packed_w.get();
  Forward all = {packed_lstm, packed_input, y, last_c, tape, input_rows(lstm, input), tape_rows(lstm, schedule)};
  Team team;
  if (in_chunks) {
    pack_whole(team, active_simd(), w, packed_w.get());
  } else {
    const RowList x = scheduled(schedule, input.x, input.width, all.input_rows);
    multiply(team, x.size(), x.all(), w, {}, scheduled(schedule, tape.gates, kGates * n, all.tape_rows).all(), input.b);
    all.is_projected = true;
  }
  pack_recurrent_weights(team, n, lstm.w, packed_recurrent.get());
  run_forward(team, schedule, all);
}

void taped_lstm_backward(const Lstm& lstm, const Projection& input, const float* y, Tape<const float> tape,
                         const float* d_y, const float* d_last_c, TapedLstmGradients d) {
  const Index n = lstm.units;
  const Schedule schedule(lstm);
  const std::vector<Index> on_tape = tape_rows(lstm, schedule);
  std::fill_n(d.y0, lstm.batch * n, 0.0f);
  std::copy_n(d_last_c, lstm.batch * n, d.c0);
  Team team;
  run_in_groups<BackwardPass>(
      team, lstm, schedule,
      Backward{lstm, TransposedWeights(team, lstm, schedule.steps()).factor(), tape, on_tape, d_y, d});

  const RowList x = scheduled(schedule, input.x, input.width, input_rows(lstm, input));
  const RowList previous_y = schedule.previous(lstm.y0, RowList(y, n, schedule.frames).all());
  const RowList d_terms = scheduled(schedule, d.terms, kGates * n, on_tape);
  weight_gradients(team, {{x.all(), input.width, d.w_in}, {previous_y.all(), n, d.w}},
                   {d_terms.all(), d_terms.size(), kGates * n}, d.b);
}

void taped_lstm_input_gradient(const Lstm& lstm, const Projection& input, const float* d_terms, float* d_x) {
  const Index gates = kGates * lstm.units;
  const Schedule schedule(lstm);
  const std::vector<Index> in_x = input_rows(lstm, input);
  RowList<float> targets;
  targets.reserve(schedule.frames.size());
  for (size_t frame = 0; frame < in_x.size(); ++frame) {
    float* row = d_x + in_x[frame] * input.width;
    schedule.is_real(frame) ? targets.append(row) : void(std::fill_n(row, input.width, 0.0f));
  }
  Team team;
  multiply(team, targets.size(), RowList(d_terms, gates, targets.size()).all(),
           {RowList(input.w, gates, input.width).all(), gates, input.width, true}, {}, targets.all());
}

}  // namespace returnn_tf
