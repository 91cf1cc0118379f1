// The schedule as two flat tables, which the host makes and the kernels read.
#pragma once

#include <vector>

#include "kernels/lstm_schedule.h"

namespace returnn_tf::cuda {

struct alignas(8) Visit {
  int frame;     // a position in [T * B]
  int previous;  // the real frame whose state it starts from, or ~b for the initial state of sequence b
};

// Its row r is visit begin + r. The rows of the next step follow at once, and are the first `next_rows` sequences.
struct Step {
  int begin, rows, next_rows;
};

struct Plan {
  explicit Plan(const Lstm& lstm) {
    const Schedule schedule(lstm);
    std::vector<int> previous(lstm.frames * lstm.batch);
    std::vector<Visit> masked, ends;
    for (int b = 0; b < lstm.batch; ++b) {
      int state = ~b;
      for (Index i = 0; i < lstm.frames; ++i) {
        const int frame = schedule.frame(i, b);
        previous[frame] = state;
        if (schedule.is_real(frame)) {
          state = frame;
        } else {
          masked.push_back({frame, state});
        }
      }
      ends.push_back({b, state});
    }
    for (const Index frame : schedule.frames) visits.push_back({int(frame), previous[frame]});
    real_frames = visits.size();
    masked_frames = masked.size();
    visits.insert(visits.end(), masked.begin(), masked.end());
    visits.insert(visits.end(), ends.begin(), ends.end());
    for (Index step = 0; step < schedule.steps(); ++step) {
      steps.push_back({int(schedule.begin(step)), int(schedule.rows(step)), int(schedule.rows(step + 1))});
    }
  }

  int first_rows() const { return steps.empty() ? 0 : steps[0].rows; }

  // The real frames in the order of work, then the masked ones, then each sequence's end, whose `frame` is b.
  std::vector<Visit> visits;
  std::vector<Step> steps;
  int real_frames, masked_frames;
};

}  // namespace returnn_tf::cuda
