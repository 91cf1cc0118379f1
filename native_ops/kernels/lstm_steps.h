// The steps of an LSTM, in either direction, and how the threads share them. No result depends on how they do.
#pragma once

#include "kernels/lstm_schedule.h"
#include "kernels/matmul.h"
#include "kernels/single_sequence.h"
#include "kernels/team.h"

namespace returnn_tf {

constexpr Index kGates = 4;
constexpr Index kGroupRows = 16;   // enough to pay for reading all weights
constexpr double kCellWork = 200;  // one unit's gates, in multiply-adds

// In multiply-adds.
double step_work(Index rows, Index units);

// Into the layout that `Recurrence` describes.
Index packed_recurrent_size(Index units);
void pack_recurrent_weights(Team& team, Index units, const float* w, float* packed);

// Each has a row for each real frame, in the order of the schedule.
struct Frames {
  InRows terms, previous_y, previous_c;
  OutRows gates, y, c;
};

// Does one step or more from `step` on, up to `end`, and returns the next. Only the last of them ends sequences. The
// steps must come in order, all with the same `single`.
Index advance(Team& team, const Schedule& schedule, Index step, Index end, Index units, const float* packed,
              const Frames& frames, SingleSequence& single);

// For an only step, where a packed copy of all weights would not pay.
void advance_once(Team& team, Index rows, Index units, const float* w, const Frames& frames);

// The recurrent weights as the factor of the way back. They are packed unless there is a single step.
class TransposedWeights {
 public:
  TransposedWeights(Team& team, const Lstm& lstm, Index steps);
  const Factor& factor() const { return factor_; }

 private:
  RowList<const float> rows_;
  Factor factor_;
  Buffer packed_;
};

struct GradientFrames {
  InRows previous_c, gates, c, d_y;  // as in `Frames`
  OutRows d_gates;                   // may be the gates
  OutRows d_state_y, d_state_c;      // a row for each sequence
};

// Does one step or more of those before `end`, from the last one down, and returns how many are left. After step 0, the
// gradients of the state are those of the initial one.
Index retreat(Team& team, const Schedule& schedule, Index end, const Factor& w, const GradientFrames& frames,
              SingleSequence& single);

}  // namespace returnn_tf
