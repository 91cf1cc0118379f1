// What the LSTM ops and their gradients share. Each has a file of its own, since each is also a library of its own.
#pragma once

#include <stdexcept>

#include "kernels/legacy_lstm.h"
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

inline Index units_of(const Call& call) {
  if (call.size('G') % 4 != 0 || call.size('G') / 4 != call.size('N')) {
    throw std::invalid_argument("the recurrent weights must have four times as many columns as rows.");
  }
  return call.size('N');
}

inline Lstm lstm_of(const Call& call) {
  const Index start = *call.input<int32_t>("start"), step = *call.input<int32_t>("step");
  const float *w = call.input("w"), *y0 = call.input("y0"), *c0 = call.input("c0"), *mask = call.input("i");
  return {call.size('T'), call.size('B'), units_of(call), w, y0, c0, mask, start, step};
}

inline LegacyLstm legacy_lstm_of(const Call& call) {
  return {call.size('T'), call.size('B'), units_of(call), call.input("v_h"), call.input("c"), call.input("i")};
}

}  // namespace returnn_tf
