// The sizes of an op's axes, as far as its inputs have shown them.
#pragma once

#include <optional>

#include "ops/op.h"

namespace returnn_tf {

constexpr Index kUnknown = -1;

Index element_count(const Shape& shape);

class Axes {
 public:
  Axes();

  static bool is_absent(const Argument& argument, const Shape& shape);

  // Throws if the shape does not fit what is known. All * inputs come before the first ~ input.
  void learn(const Argument& argument, const Shape& shape);

  std::optional<Shape> shape_of(const Argument& argument) const;
  Index size(char axis) const { return axis == '*' ? element_count(leading_) : named_[axis - 'A']; }
  std::vector<Index> broadcast_rows(const Argument& argument, const Shape& shape) const;

  // Shape inference knows too little to broadcast.
  bool knows_leading_exactly() const { return leading_is_fixed_; }

 private:
  void broadcast_with(Shape& leading);

  Index named_[26];
  Shape leading_;
  bool leading_is_fixed_ = false;
};

}  // namespace returnn_tf
