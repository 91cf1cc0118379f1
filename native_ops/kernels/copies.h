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

}  // namespace returnn_tf
