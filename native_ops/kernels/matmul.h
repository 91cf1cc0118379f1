// Matrix products over lists of rows.
#pragma once

#include "kernels/memory.h"
#include "kernels/rows.h"
#include "kernels/team.h"
#include "simd/simd.h"

namespace returnn_tf {

// The right factor of a product, [depth, columns]. If `transposed`, then `rows` holds it as [columns, depth].
struct Factor {
  InRows rows;
  Index depth, columns;
  bool transposed = false;
};

// c[rows, b.columns] = addend + a[rows, b.depth] @ b. The addend may be absent.
void multiply(Team& team, Index rows, InRows a, const Factor& b, InRows addend, OutRows c);

// c[a_columns, b.columns] = transpose(a[b.depth, a_columns]) @ b: the gradient of a weight matrix.
// `b_sums` [b.columns] gets the sum of b's rows, which is the gradient of a bias. It may be null.
void multiply_transposed(Team& team, InRows a, Index a_columns, const Factor& b, float* c, float* b_sums);

// A factor that is laid out once for many products.
class PackedFactor {
 public:
  PackedFactor(Team& team, const Simd& simd, const Factor& factor);

  // c[rows, columns] = addend + a @ factor[:, first_column:][:, :columns], on this thread.
  // `first_column` is a multiple of the panel width.
  void multiply(Index rows, InRows a, Index first_column, Index columns, InRows addend, OutRows c) const {
    simd_.multiply({rows, depth_, columns, a, panels_.get() + first_column * depth_, addend, c});
  }

 private:
  const Simd& simd_;
  Index depth_;
  Buffer panels_;
};

}  // namespace returnn_tf
