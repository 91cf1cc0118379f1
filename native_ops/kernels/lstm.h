// An LSTM over padded sequences, time first. The gates are ordered: cell input, input, forget, output.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct Lstm {
  Index frames, batch, units;  // T, B, N
  const float* w;              // [N, 4N]
  const float *y0, *c0;        // [B, N]
  const float* mask;           // [T, B], 0 or 1
  // Visits every |step|th frame, after skipping `start` frames, from the end if step < 0. The others count as masked.
  Index start, step;
};

template <typename T>
struct LstmFrames {
  T* y;      // [T, B, N], 0 on masked frames
  T* c;      // [T, B, N], carried over masked frames
  T* gates;  // [T, B, 4N], after their activation; 0 on masked frames
};

struct LstmGradients {
  float* x;        // [T, B, 4N], 0 on masked frames
  float* w;        // [N, 4N]
  float *y0, *c0;  // [B, N]
};

// x: [T, B, 4N], the projected input; may be the gates. last_c: [B, N].
void lstm_forward(const Lstm& lstm, const float* x, LstmFrames<float> out, float* last_c);

// d_y: [T, B, N]. d_last_c: [B, N].
void lstm_backward(const Lstm& lstm, LstmFrames<const float> forward, const float* d_y, const float* d_last_c,
                   LstmGradients d);

}  // namespace returnn_tf
