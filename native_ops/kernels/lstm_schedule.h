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
    const Index batch = lstm.batch, stride = lstm.step > 0 ? batch : -batch;
    char* const is_real = is_real_.data();  // in locals, since a store of a char may change any member
    std::vector<Index> lengths(batch);
    for (Index i = lstm.start; i < lstm.frames; i += std::abs(lstm.step)) {
      const Index first = frame(i, 0);
      const float* masks = lstm.mask + first;
      for (Index b = 0, *length = lengths.data(); b < batch; ++b) {
        if (masks[b] != 0 && masks[b] != 1) throw std::invalid_argument("the mask must hold only 0 and 1.");
        length[b] += is_real[first + b] = masks[b] == 1;
      }
    }
    const Index total = std::accumulate(lengths.begin(), lengths.end(), Index(0));
    for (Index b = 0, before = 0; b < lstm.batch; before += lengths[b++]) {
      if (lengths[b] > 0 && (before + lengths[b] / 2) * groups / total == group) sequences.push_back(b);
    }
    std::stable_sort(sequences.begin(), sequences.end(), [&](Index a, Index b) { return lengths[a] > lengths[b]; });
    std::vector<Index> next;
    Index count = 0;
    for (const Index b : sequences) next.push_back(frame(0, b)), count += lengths[b];
    frames.resize(count);
    for (Index rows = sequences.size(); rows > 0;) {
      Index* const step = frames.data() + begins_.back();
      for (Index row = 0; row < rows; ++row) {
        Index at = next[row];
        while (!is_real[at]) at += stride;
        step[row] = at;
        next[row] = at + stride;
      }
      begins_.push_back(begins_.back() + rows);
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
    list.reserve(frames.size());
    for (Index step = 1; step < steps(); ++step) {
      const InRows before = states.from(begin(step - 1), 0);
      for (Index row = 0, count = rows(step); row < count; ++row) list.append(before[row]);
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
