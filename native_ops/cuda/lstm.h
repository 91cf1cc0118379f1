// NativeLstm2 in CUDA, as a C interface that knows no framework. It computes what kernels/lstm.h does.
//
// All arrays are dense float32 in the memory of the current device, but for the mask. No output may overlap another
// array. The calls queue their work on the stream and do not wait for it. Any thread may make them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum ReturnnLstmPath {
  RETURNN_LSTM_AUTOMATIC = 0,
  RETURNN_LSTM_PERSISTENT = 1,  // one kernel for all steps, with the weights on chip
  RETURNN_LSTM_STEPWISE = 2,    // for each step, a cuBLAS product and one kernel for the gates
};

enum ReturnnLstmStatus {
  RETURNN_LSTM_OK = 0,
  RETURNN_LSTM_BAD_ARGUMENT = 1,
  RETURNN_LSTM_DOES_NOT_FIT = 2,  // only if the persistent path was demanded
  RETURNN_LSTM_FAILED = 3,
};

typedef struct {
  int64_t frames, batch, units;  // T, B, N
  // Visits every |step|th frame, after skipping `start` frames, from the end if step < 0. The others count as masked.
  int64_t start, step;
  int64_t path;          // a ReturnnLstmPath
  const float* mask;     // [T, B], 0 or 1, in HOST memory. It is read before the call returns
  const float* w;        // [N, 4N]: cell input, input, forget, output
  const float *y0, *c0;  // [B, N]
  float *y, *c, *gates;  // [T, B, N], [T, B, N], [T, B, 4N]. Forward writes them, and backward only reads them
  void* workspace;       // aligned to 16 bytes. It holds nothing from one call to the next
  void* stream;          // a cudaStream_t
} ReturnnLstm;

// Reads only the sizes. 0 for sizes that the other functions refuse.
size_t returnn_lstm_workspace_bytes(const ReturnnLstm* lstm, int is_backward);

// x: [T, B, 4N], the projected input. last_c: [B, N]. Returns a ReturnnLstmStatus.
int returnn_lstm_forward(const ReturnnLstm* lstm, const float* x, float* last_c);

// Each d_NAME has the shape of NAME. Returns a ReturnnLstmStatus.
int returnn_lstm_backward(const ReturnnLstm* lstm, const float* d_y, const float* d_last_c, float* d_x, float* d_w,
                          float* d_y0, float* d_c0);

// Why this thread's last call failed.
const char* returnn_lstm_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
