// A padded batch of label sequences.
#pragma once

#include <stdexcept>
#include <string>

#include "kernels/rows.h"

namespace returnn_tf {

struct Sequences {
  Index batch, width;
  const int32_t* labels;  // [batch, width]
  const int32_t* counts;  // [batch]

  const int32_t* operator[](Index sequence) const { return labels + sequence * width; }
};

inline void check_lengths(const char* name, const int32_t* lengths, Index batch, Index limit) {
  for (Index b = 0; b < batch; ++b) {
    if (lengths[b] < 0 || lengths[b] > limit) {
      throw std::invalid_argument(std::string(name) + " must lie between 0 and the padded length " +
                                  std::to_string(limit) + ", but one is " + std::to_string(lengths[b]) + ".");
    }
  }
}

}  // namespace returnn_tf
