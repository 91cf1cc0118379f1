// The recurrent product of a single sequence, whose time is that of reading the weights. Here a weight comes from
// beyond the core's cache only once in two steps.
//
// A step finishes one half of the units, and then the other. By then the first half's results are known, so the weights
// from that half to the other serve this step and the next in one reading. The next step begins with the half that this
// one ended with, and finds the weights within that half still in the cache.
#pragma once

#include <array>
#include <functional>

#include "kernels/matmul.h"

namespace returnn_tf {

// The first unit of the second half, or 0 for weights that are too small to gain. Every batch sums each half of its
// recurrent products by itself, so that a sequence gets the bits that it gets alone.
inline Index second_half(Index units) { return units < 384 ? 0 : round_up(units / 2, 64); }

// What the steps of a pass leave for the next ones.
class SingleSequence {
 public:
  struct Weights {
    Index units;
    const Factor& w;     // packed
    Index unit_columns;  // of w, for each unit
  };

  struct Step {
    // What this step and the next multiply by w: up to four runs of an element for each unit.
    const float *row, *next_row;
    std::array<const float*, 6> operands;  // [units] each: what `finish` will need, and so is fetched early
  };

  static bool pays(const Team& team, Index units);

  // finish(step, unit, units, sums) gets some units' columns of the product, and writes their part of `next_row`.
  void run(Team& team, const Weights& weights, Index steps, const std::function<Step(Index)>& step_of,
           const std::function<void(Index, Index, Index, const float*)>& finish);

 private:
  // Of a step.
  struct Half {
    int which;
    bool is_first;
    bool is_begun;  // the step before has multiplied the other half of the row
  };

  void multiply(const Weights& weights, const Step& step, Half half, Index column, Index columns, float* sums) const;

  int first_half_ = 0;
  Buffer early_{0};                   // [runs, columns of w]: the products that the step before has made for this one
  const float* early_row_ = nullptr;  // the row that they are of
};

}  // namespace returnn_tf
