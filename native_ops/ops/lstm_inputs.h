// What NativeLstm2 and its gradient share. They are in two files because each must also be a library of its own.
#pragma once

#include <stdexcept>

#include "kernels/lstm.h"
#include "ops/op.h"

namespace returnn_tf {

inline std::vector<Argument> lstm_inputs_and(std::vector<Argument> more) {
  more.insert(more.begin(), {{"x", TF_FLOAT, "TBG"},
                             {"w", TF_FLOAT, "NG"},
                             {"y0", TF_FLOAT, "BN"},
                             {"c0", TF_FLOAT, "BN"},
                             {"i", TF_FLOAT, "TB"},
                             {"start", TF_INT32, ""},
                             {"step", TF_INT32, ""}});
  return more;
}

inline Lstm lstm_of(const Call& call) {
  if (call.size('G') % 4 != 0 || call.size('G') / 4 != call.size('N')) {
    throw std::invalid_argument("w must have four times as many columns as rows.");
  }
  return {call.size('T'),
          call.size('B'),
          call.size('N'),
          call.input("w"),
          call.input("y0"),
          call.input("c0"),
          call.input("i"),
          *call.input<int32_t>("start"),
          *call.input<int32_t>("step")};
}

}  // namespace returnn_tf
