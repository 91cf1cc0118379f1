#include "kernels/ctc.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/team.h"

namespace returnn_tf {
namespace {

// Scores add up over thousands of frames, so they are doubles. Their differences need only floats.
constexpr double kImpossible = -std::numeric_limits<double>::infinity();
constexpr double kStateWork = 500;  // one state in one frame, in multiply-adds

using Scores = std::vector<double>;
using Moves = std::array<double, 3>;  // a score for each way to go: 0, 1 or 2 states ahead

// The first of the best. NaN wins, so that it shows in the result.
int best_of(const Moves& moves) {
  int best = 0;
  for (int move = 1; move < 3; ++move) {
    if (moves[move] > moves[best] || std::isnan(moves[move])) best = move;
  }
  return best;
}

double log_sum(const Moves& moves) {
  const int best = best_of(moves);
  if (!std::isfinite(moves[best])) return moves[best];
  float sum = 1;
  for (int move = 0; move < 3; ++move) {
    if (move != best && moves[move] != kImpossible) sum += std::exp(float(moves[move] - moves[best]));
  }
  return moves[best] + std::log(sum);
}

// The states of one sequence: blank, label, blank, ..., blank. Before the first frame, a path is in state 0.
class Trellis {
 public:
  Trellis(const Ctc& ctc, Index b)
      : frames(ctc.frame_counts[b]),
        states(2 * Index(ctc.targets.counts[b]) + 1),
        ctc_(ctc),
        labels_(ctc.targets[b]),
        log_probs_(ctc.log_probs + b * ctc.frames * ctc.classes) {}

  int32_t label(Index state) const { return state % 2 ? labels_[state / 2] : ctc_.blank; }
  float emission(Index frame, Index state) const { return log_probs_[frame * ctc_.classes + label(state)]; }

  Moves into(Index state, const double* before) const {
    const auto from = [&](int move) { return can_enter(state, move) ? before[state - move] : kImpossible; };
    return {from(0), from(1), from(2)};
  }

  Moves out_of(Index state, const double* after) const {
    const auto to = [&](int move) { return can_enter(state + move, move) ? after[state + move] : kImpossible; };
    return {to(0), to(1), to(2)};
  }

  // A path ends in the last blank or in the last label.
  Moves into_end(const double* last) const {
    return {last[states - 1], states > 1 ? last[states - 2] : kImpossible, kImpossible};
  }

  // [frames + 1, states]: row t combines all paths through the first t frames.
  template <typename Combine>
  Scores forward(const Combine& combine) const {
    Scores scores((frames + 1) * states, kImpossible);
    scores[0] = 0;
    for (Index t = 0; t < frames; ++t) {
      for (Index state = 0; state < states; ++state) {
        scores[(t + 1) * states + state] = combine(into(state, &scores[t * states])) + emission(t, state);
      }
    }
    return scores;
  }

  const Index frames, states;

 private:
  bool can_enter(Index state, int move) const {
    if (state >= states || state < move) return false;
    if (move == 0) return ctc_.label_loop || state % 2 == 0;
    return move == 1 || (state % 2 == 1 && (!ctc_.label_loop || label(state) != label(state - 2)));
  }

  const Ctc& ctc_;
  const int32_t* labels_;
  const float* log_probs_;
};

void check(const Ctc& ctc) {
  const auto is_class = [&](int32_t label) { return 0 <= label && label < ctc.classes; };
  const std::string range = " must be one of the " + std::to_string(ctc.classes) + " classes";
  if (!is_class(ctc.blank))
    throw std::invalid_argument("blank" + range + ", but is " + std::to_string(ctc.blank) + ".");
  check_lengths("frames", ctc.frame_counts, ctc.targets.batch, ctc.frames);
  check_lengths("label_counts", ctc.targets.counts, ctc.targets.batch, ctc.targets.width);
  for (Index b = 0; b < ctc.targets.batch; ++b) {
    for (Index i = 0; i < ctc.targets.counts[b]; ++i) {
      const int32_t label = ctc.targets[b][i];
      if (is_class(label) && label != ctc.blank) continue;
      throw std::invalid_argument("each label" + range + " and not the blank, but one is " + std::to_string(label) +
                                  ".");
    }
  }
}

template <typename Task>
void for_each_sequence(const Ctc& ctc, const Task& task) {
  check(ctc);
  const double work = (kStateWork * (2 * ctc.targets.width + 1) + ctc.classes) * ctc.frames * ctc.targets.batch;
  Team().run(ctc.targets.batch, work, [&](Index b) { task(b, Trellis(ctc, b)); });
}

// The backward pass. `forward` and `total` are sums over paths.
void add_occupancy(const Trellis& trellis, const Scores& forward, double total, Index classes, float* occupancy) {
  const Index states = trellis.states;
  Scores rest(states, kImpossible);  // of the frames after t
  Scores with_frame(states);
  std::fill(rest.end() - std::min<Index>(2, states), rest.end(), 0.0);
  for (Index t = trellis.frames - 1; t >= 0; --t) {
    for (Index state = 0; state < states; ++state) {
      const float share = forward[(t + 1) * states + state] + rest[state] - total;
      occupancy[t * classes + trellis.label(state)] += std::exp(share);
      with_frame[state] = rest[state] + trellis.emission(t, state);
    }
    for (Index state = 0; state < states; ++state) rest[state] = log_sum(trellis.out_of(state, with_frame.data()));
  }
}

}  // namespace

void ctc_loss(const Ctc& ctc, float* loss, float* occupancy, bool* alignable) {
  for_each_sequence(ctc, [&](Index b, const Trellis& trellis) {
    float* own_occupancy = occupancy + b * ctc.frames * ctc.classes;
    std::fill_n(own_occupancy, ctc.frames * ctc.classes, 0.0f);
    const Scores forward = trellis.forward(log_sum);
    const double total = log_sum(trellis.into_end(&forward[trellis.frames * trellis.states]));
    alignable[b] = total != kImpossible;
    loss[b] = alignable[b] ? -total : 0;
    if (alignable[b]) add_occupancy(trellis, forward, total, ctc.classes, own_occupancy);
  });
}

void ctc_align(const Ctc& ctc, int32_t* path, float* score, bool* alignable) {
  for_each_sequence(ctc, [&](Index b, const Trellis& trellis) {
    std::fill_n(path + b * ctc.frames, ctc.frames, 0);
    const Scores forward = trellis.forward([](const Moves& moves) { return moves[best_of(moves)]; });
    const Moves ends = trellis.into_end(&forward[trellis.frames * trellis.states]);
    const int end = best_of(ends);
    alignable[b] = ends[end] != kImpossible;
    score[b] = alignable[b] ? ends[end] : 0;
    if (!alignable[b]) return;
    for (Index t = trellis.frames - 1, state = trellis.states - 1 - end; t >= 0; --t) {
      path[b * ctc.frames + t] = trellis.label(state);
      state -= best_of(trellis.into(state, &forward[t * trellis.states]));
    }
  });
}

}  // namespace returnn_tf
