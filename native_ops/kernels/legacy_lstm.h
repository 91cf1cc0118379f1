// The LSTM of RETURNN's older op, LstmGenericBase. It runs forwards, starts from y = 0, and carries only the cell
// over a masked frame: the next frame sees y = 0 again.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct LegacyLstm {
  Index frames, batch, units;  // T, B, N
  const float *w, *c0, *mask;  // as in `Lstm`
};

// The shapes are those of lstm_forward and lstm_backward.
void legacy_lstm_forward(const LegacyLstm& lstm, const float* x, float* y, float* gates, float* last_c);
void legacy_lstm_backward(const LegacyLstm& lstm, const float* y, const float* gates, const float* d_y,
                          const float* d_last_c, float* d_x, float* d_w, float* d_c0);

}  // namespace returnn_tf
