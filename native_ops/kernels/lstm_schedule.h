// The order in which an LSTM visits its frames, on the CPU and in CUDA.
#pragma once

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/lstm.h"
#include "kernels/row_list.h"

namespace returnn_tf {

// The real frames, in the order of work. Step s holds the s-th real frame of each sequence that has one. Longer
// sequences come first, so row r is the same sequence in every step, and masks play no further part.
class Schedule {
 public:
  // With several `groups`, this holds one: a range of the batch with about its share of the frames. Threads that wrote
  // alternate rows would fetch each other's cache lines.
  explicit Schedule(const Lstm& lstm, Index group = 0, Index groups = 1)
      : lstm_(lstm), is_real_(lstm.frames * lstm.batch) {
    if (lstm.start < 0 || lstm.step == 0) {
      throw std::invalid_argument("start must not be negative and step must not be 0, but they are " +
                                  std::to_string(lstm.start) + " and " + std::to_string(lstm.step) + ".");
    }
    std::vector<Index> lengths(lstm.batch);
    for (Index i = lstm.start; i < lstm.frames; i += std::abs(lstm.step)) {
      for (Index b = 0; b < lstm.batch; ++b) {
        const float mask = lstm.mask[frame(i, b)];
        if (mask != 0 && mask != 1) throw std::invalid_argument("the mask must hold only 0 and 1.");
        is_real_[frame(i, b)] = mask == 1;
        lengths[b] += mask == 1;
      }
    }
    const Index total = std::accumulate(lengths.begin(), lengths.end(), Index(0));
    for (Index b = 0, before = 0; b < lstm.batch; before += lengths[b++]) {
      if (lengths[b] > 0 && (before + lengths[b] / 2) * groups / total == group) sequences.push_back(b);
    }
    std::stable_sort(sequences.begin(), sequences.end(), [&](Index a, Index b) { return lengths[a] > lengths[b]; });
    std::vector<Index> next(lstm.batch);
    for (Index rows = sequences.size(); rows > 0;) {
      for (Index row = 0; row < rows; ++row) {
        const Index b = sequences[row];
        while (!is_real_[frame(next[b], b)]) ++next[b];
        frames.push_back(frame(next[b]++, b));
      }
      begins_.push_back(frames.size());
      while (rows > 0 && lengths[sequences[rows - 1]] == steps()) --rows;
    }
  }

  Index steps() const { return begins_.size() - 1; }
  Index begin(Index step) const { return begins_[step]; }
  Index rows(Index step) const { return 0 <= step && step < steps() ? begins_[step + 1] - begins_[step] : 0; }

  // Where in [T * B] sequence b has its i-th frame, counted in the direction of the recurrence.
  Index frame(Index i, Index b) const { return (lstm_.step > 0 ? i : lstm_.frames - 1 - i) * lstm_.batch + b; }
  bool is_real(Index frame) const { return is_real_[frame]; }

  // Of an array [T, B, width].
  void clear_masked(float* array, Index width) const {
    for (size_t frame = 0; frame < is_real_.size(); ++frame) {
      if (!is_real(frame)) std::fill_n(array + frame * width, width, 0.0f);
    }
  }

  // For each real frame, the state that it starts from: a row of `initial` [B, N], or that of an earlier real frame.
  RowList<const float> previous(const float* initial, InRows states) const {
    RowList<const float> list(initial, lstm_.units, sequences);
    for (Index step = 1; step < steps(); ++step) {
      for (Index row = 0; row < rows(step); ++row) list.append(states[begin(step - 1) + row]);
    }
    return list;
  }

  std::vector<Index> sequences;  // that have a real frame, by row
  std::vector<Index> frames;     // step after step, as positions in [T * B]

 private:
  const Lstm& lstm_;
  std::vector<char> is_real_;
  std::vector<Index> begins_{0};
};

}  // namespace returnn_tf
