#include "kernels/edit_distance.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/team.h"

namespace returnn_tf {
namespace {

int32_t levenshtein(const int32_t* a, Index a_count, const int32_t* b, Index b_count) {
  std::vector<int32_t> row(b_count + 1);  // from the first i labels of a to each prefix of b
  std::iota(row.begin(), row.end(), 0);
  for (Index i = 0; i < a_count; ++i) {
    int32_t diagonal = row[0]++;
    for (Index j = 0; j < b_count; ++j) {
      const int32_t substituted = diagonal + (a[i] != b[j]);
      diagonal = row[j + 1];
      row[j + 1] = std::min(substituted, std::min(diagonal, row[j]) + 1);
    }
  }
  return row.back();
}

}  // namespace

void edit_distance(const Sequences& a, const Sequences& b, int32_t* distances) {
  check_lengths("a_counts", a.counts, a.batch, a.width);
  check_lengths("b_counts", b.counts, b.batch, b.width);
  Team().run(a.batch, 30.0 * a.batch * a.width * b.width,
             [&](Index i) { distances[i] = levenshtein(a[i], a.counts[i], b[i], b.counts[i]); });
}

}  // namespace returnn_tf
