// Moving rows.
#pragma once

#include <algorithm>

#include "kernels/rows.h"
#include "kernels/team.h"

namespace returnn_tf {

// Calls source(row) and target(row) for the starts of each of the rows.
template <typename Source, typename Target>
void copy_rows(Index rows, Index width, const Source& source, const Target& target) {
  Team().run_ranges(rows, 8.0 * width + 100, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) std::copy_n(source(row), width, target(row));
  });
}

// y = keep ? x : other, by rows. If `fills`, other is one number. y may be x.
inline void keep_rows(Index rows, Index width, const bool* keep, const float* x, const float* other, bool fills,
                      float* y) {
  const double share_to_write = y == x ? std::count(keep, keep + rows, false) / double(rows) : 1;
  Team().run_ranges(rows, 8.0 * width * share_to_write, [&](Index begin, Index end) {
    for (Index row = begin, at = begin * width; row < end; ++row, at += width) {
      if (!keep[row] && fills) {
        std::fill_n(y + at, width, *other);
      } else if (!keep[row] || y != x) {
        std::copy_n((keep[row] ? x : other) + at, width, y + at);
      }
    }
  });
}

}  // namespace returnn_tf
