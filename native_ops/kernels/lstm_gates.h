// The gates of one LSTM step, apart from its products. They are ordered as in lstm.h.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct LstmStep {
  Index rows, units;        // R, N
  const float* previous_c;  // [R, N]
};

// terms: [R, 4N]. gates: [R, 4N], after their activation; may be `terms`. y, c: [R, N].
void lstm_gates(const LstmStep& step, const float* terms, float* gates, float* y, float* c);

// Each gradient has the shape of its value. d_previous_c may be d_c.
void lstm_gates_gradients(const LstmStep& step, const float* gates, const float* c, const float* d_y, const float* d_c,
                          float* d_terms, float* d_previous_c);

}  // namespace returnn_tf
