// An LSTM together with the projection of its input, x @ w + b. It stores and reads nothing for masked frames.
#pragma once

#include "kernels/lstm.h"

namespace returnn_tf {

struct Projection {
  Index width;          // F
  const float* x;       // [T, B, F]
  bool is_batch_major;  // x is [B, T, F] instead
  const float* w;       // [F, 4N]
  const float* b;       // [4N] or null
};

// Where no gradient is wanted. input.w is from `pack_weights`, and lstm.w from `pack_recurrent_weights`.
// y: [T, B, N]. last_c: [B, N].
void projected_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c);

// What the gradient needs of the R real frames, in the order of [T, B].
template <typename T>
struct Tape {
  T* gates;  // [R, 4N], after their activation
  T* c;      // [R, N]
};

Index real_frames(const Lstm& lstm);

// The same with a tape, and with weights that are not packed.
void taped_lstm(const Lstm& lstm, const Projection& input, float* y, float* last_c, Tape<float> tape);

struct TapedLstmGradients {
  float* terms;     // [R, 4N]; may be the tape's gates
  float *w_in, *b;  // [F, 4N] and [4N]
  float* w;         // [N, 4N]
  float *y0, *c0;   // [B, N]
};

void taped_lstm_backward(const Lstm& lstm, const Projection& input, const float* y, Tape<const float> tape,
                         const float* d_y, const float* d_last_c, TapedLstmGradients d);

// d_x has the layout of x, which is not read.
void taped_lstm_input_gradient(const Lstm& lstm, const Projection& input, const float* d_terms, float* d_x);

}  // namespace returnn_tf
