// The inner loops. simd.cc is compiled once for each instruction set, and each time fills in one `Simd`.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

// c = addend + a @ b, for a block that fits the cache.
struct BlockProduct {
  Index rows, depth, columns;
  InRows a;             // [rows, depth]
  const float* panels;  // b as [ceil(columns / panel_width), depth, panel_width], filled up with zeros
  InRows addend;        // [rows, columns]; may be absent, or c itself
  OutRows c;            // [rows, columns]
};

// One LSTM step of some of the units. A row's four gates lie `gate_stride` apart: cell input, input, forget, output.
struct Cells {
  Index rows, units, gate_stride;
  InRows previous_c;
  OutRows gates;  // activated in place
  OutRows c, y;
};

struct CellGradients {
  Index rows, units, gate_stride;
  InRows previous_c, gates, c;
  InRows d_y, d_y_from_next_step;
  OutRows d_c;      // comes in for c, and goes out for previous_c
  OutRows d_gates;  // before their activation
};

struct Simd {
  Index panel_width;
  void (*multiply)(const BlockProduct&);
  void (*lstm_cells)(const Cells&);
  void (*lstm_cell_gradients)(const CellGradients&);
};

extern const Simd portable, avx2, avx512;

}  // namespace returnn_tf
