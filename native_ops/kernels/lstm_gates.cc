#include "kernels/lstm_gates.h"

#include <vector>

#include "kernels/lstm_steps.h"
#include "kernels/machine.h"
#include "kernels/row_list.h"
#include "kernels/team.h"

namespace returnn_tf {

void lstm_gates(const LstmStep& step, const float* terms, float* gates, float* y, float* c) {
  const Simd& simd = active_simd();
  const Index n = step.units;
  const RowList previous(step.previous_c, n, step.rows), term_rows(terms, 4 * n, step.rows);
  const RowList gate_rows(gates, 4 * n, step.rows), y_rows(y, n, step.rows), c_rows(c, n, step.rows);
  Team().run_ranges(step.rows, kCellWork * n, [&](Index begin, Index end) {
    simd.lstm_cells({end - begin, n, n, term_rows.from(begin, 0), previous.from(begin, 0), gate_rows.from(begin, 0),
                     c_rows.from(begin, 0), y_rows.from(begin, 0)});
  });
}

void lstm_gates_gradients(const LstmStep& step, const float* gates, const float* c, const float* d_y, const float* d_c,
                          float* d_terms, float* d_previous_c) {
  const Simd& simd = active_simd();
  const Index n = step.units, rows = step.rows;
  const std::vector<float> zeros(n);
  const RowList previous(step.previous_c, n, rows), gate_rows(gates, 4 * n, rows), c_rows(c, n, rows);
  const RowList d_y_rows(d_y, n, rows), no_next_step(zeros.data(), 0, rows);
  const RowList d_c_rows(d_previous_c, n, rows), d_term_rows(d_terms, 4 * n, rows);
  Team().run_ranges(rows, kCellWork * n, [&](Index begin, Index end) {
    if (d_previous_c != d_c) std::copy(d_c + begin * n, d_c + end * n, d_previous_c + begin * n);
    simd.lstm_cell_gradients({end - begin, n, n, previous.from(begin, 0), gate_rows.from(begin, 0),
                              c_rows.from(begin, 0), d_y_rows.from(begin, 0), no_next_step.all(),
                              d_c_rows.from(begin, 0), d_term_rows.from(begin, 0)});
  });
}

}  // namespace returnn_tf
