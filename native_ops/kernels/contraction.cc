#include "kernels/contraction.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/machine.h"
#include "kernels/matmul.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskRows = 240;
constexpr Index kFewRows = 36;  // packing the other factor does not pay for these

bool has(const std::vector<int>& labels, int label) { return std::count(labels.begin(), labels.end(), label) > 0; }

Index axis_of(const Labelled& x, int label) {
  return std::find(x.labels.begin(), x.labels.end(), label) - x.labels.begin();
}

// Several axes of an array, taken as one.
struct Axis {
  Axis(const Labelled& x, const std::vector<int>& labels) {
    const Shape all_strides = strides_of(x.shape);
    Shape shape, strides;
    for (const int label : labels) {
      shape.push_back(x.shape[axis_of(x, label)]);
      strides.push_back(all_strides[axis_of(x, label)]);
    }
    offsets = offsets_of(shape, strides);
    step = size() > 1 ? offsets[1] : 1;
    for (Index i = 2; i < size() && step; ++i) step = offsets[i] == i * step ? step : 0;
  }

  Index size() const { return offsets.size(); }
  Index operator[](Index i) const { return offsets[i]; }

  std::vector<Index> offsets;
  Index step;  // between neighbours, or 0 if that varies
};

template <typename T>
struct Matrices {
  T* data;
  Axis batch, rows, columns;

  T& at(Index matrix, Index row, Index column) const { return data[batch[matrix] + rows[row] + columns[column]]; }
};

// The labels of x that y has, and that z has or lacks, in the order of x.
std::vector<int> shared(const Labelled& x, const Labelled& y, const Labelled& z, bool in_z) {
  std::vector<int> labels;
  for (const int label : x.labels) {
    if (has(y.labels, label) && has(z.labels, label) == in_z) labels.push_back(label);
  }
  return labels;
}

// A part of one product, no larger than kTaskRows x kBlockColumns.
class Block {
 public:
  Block(const Matrices<const float>& a, const Matrices<const float>& b, Index matrix, Index row, Index rows,
        Index column, Index columns)
      : a_(a), b_(b), matrix_(matrix), row_(row), rows_(rows), column_(column), columns_(columns) {}

  void compute(const Matrices<float>& c) {
    // Columns that are not neighbours in c go through a copy.
    std::vector<float> spare(c.columns.step == 1 ? 0 : rows_ * columns_);
    float* targets[kTaskRows];
    for (Index i = 0; i < rows_; ++i)
      targets[i] = spare.empty() ? &c.at(matrix_, row_ + i, column_) : &spare[i * columns_];
    const Index depth = b_.rows.size(), part = even_part(depth, kBlockDepth);
    if (!(rows_ == 1 && depth == part && multiply_vector(targets[0]))) {
      for (Index k = 0; k < depth; k += part) add_part(k, std::min(part, depth - k), {targets});
    }
    for (Index i = 0; i < rows_ && !spare.empty(); ++i) {
      for (Index j = 0; j < columns_; ++j) c.at(matrix_, row_ + i, column_ + j) = targets[i][j];
    }
  }

 private:
  bool multiply_vector(float* target) {
    const Index depth = b_.rows.size();
    float vector[kBlockDepth];
    for (Index k = 0; k < depth; ++k) vector[k] = a_.at(matrix_, row_, k);
    if (b_.columns.step == 1 && columns_ > 1) {
      simd_.weighted_sum(rows_of_b(0, depth), depth, vector, columns_, target);
    } else if (b_.rows.step == 1) {
      simd_.dots(columns_of_b(0), columns_, vector, depth, target);
    } else {
      return false;
    }
    return true;
  }

  void add_part(Index k, Index depth, OutRows c) {
    std::vector<float> spare(a_.columns.step ? 0 : rows_ * depth);
    const float* sources[kTaskRows];
    for (Index i = 0; i < rows_; ++i) {
      sources[i] = spare.empty() ? &a_.at(matrix_, row_ + i, k) : &spare[i * depth];
      for (Index j = 0; j < depth && !spare.empty(); ++j) spare[i * depth + j] = a_.at(matrix_, row_ + i, k + j);
    }
    simd_.multiply({rows_,
                    depth,
                    columns_,
                    {sources},
                    panels(k, depth),
                    k == 0 ? InRows{} : InRows(c),
                    c,
                    nullptr,
                    std::max<Index>(a_.columns.step, 1)});
  }

  Panels panels(Index k, Index depth) {
    const Index width = simd_.panel_width;
    if (b_.columns.step == 1 && b_.rows.step && columns_ % width == 0 && rows_ <= kFewRows) {
      return {&b_.at(matrix_, k, column_), width, b_.rows.step};
    }
    if (b_.columns.step == 1) return pack(simd_, {rows_of_b(k, depth), depth, columns_}, packed_);
    if (b_.rows.step == 1) return pack(simd_, {columns_of_b(k), depth, columns_, true}, packed_);
    for (Index j = 0; j < round_up(columns_, width); ++j) {
      float* column = packed_ + j / width * width * depth + j % width;
      for (Index i = 0; i < depth; ++i) column[i * width] = j < columns_ ? b_.at(matrix_, k + i, column_ + j) : 0;
    }
    return {packed_, depth * width, width};
  }

  InRows rows_of_b(Index k, Index depth) {
    for (Index i = 0; i < depth; ++i) starts_[i] = &b_.at(matrix_, k + i, column_);
    return {starts_};
  }

  InRows columns_of_b(Index k) {
    for (Index j = 0; j < columns_; ++j) starts_[j] = &b_.at(matrix_, k, column_ + j);
    return {starts_};
  }

  const Simd& simd_ = active_simd();
  const Matrices<const float>&a_, &b_;
  const Index matrix_, row_, rows_, column_, columns_;
  const float* starts_[std::max(kBlockDepth, kBlockColumns)];
  alignas(64) float packed_[kBlockDepth * kBlockColumns];
};

void multiply(const Matrices<const float>& a, const Matrices<const float>& b, const Matrices<float>& c) {
  const Index matrices = c.batch.size(), rows = c.rows.size(), columns = c.columns.size(), depth = b.rows.size();
  const Index height = even_part(rows, kTaskRows), width = round_up(even_part(columns, kBlockColumns), 32);
  const Index row_blocks = ceil_div(rows, height), column_blocks = ceil_div(columns, width);
  const double work = (height + 8.0) * (depth + 8.0) * width;
  Team().run_ranges(matrices * row_blocks * column_blocks, work, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index row = task / column_blocks % row_blocks * height, column = task % column_blocks * width;
      Block(a, b, task / column_blocks / row_blocks, row, std::min(height, rows - row), column,
            std::min(width, columns - column))
          .compute(c);
    }
  });
}

}  // namespace

Shape contracted_shape(const Labelled& a, const Labelled& b, const std::vector<int>& c_labels) {
  bool fits = a.shape.size() == a.labels.size() && b.shape.size() == b.labels.size();
  for (const auto* labels : {&a.labels, &b.labels, &c_labels}) {
    for (const int label : *labels) {
      fits &= std::count(labels->begin(), labels->end(), label) == 1;
      fits &= has(a.labels, label) + has(b.labels, label) + has(c_labels, label) >= 2;
    }
  }
  if (!fits) throw std::invalid_argument("each axis needs a label of its own, which one more array has.");
  for (const int label : a.labels) {
    if (has(b.labels, label) && a.shape[axis_of(a, label)] != b.shape[axis_of(b, label)]) {
      throw std::invalid_argument("axes with the same label differ in size.");
    }
  }
  Shape shape;
  for (const int label : c_labels)
    shape.push_back(has(a.labels, label) ? a.shape[axis_of(a, label)] : b.shape[axis_of(b, label)]);
  return shape;
}

void contract(const float* a, const Labelled& a_axes, const float* b, const Labelled& b_axes, float* c,
              const Labelled& c_axes) {
  const auto is_empty = [](const Labelled& x) { return std::count(x.shape.begin(), x.shape.end(), 0) > 0; };
  if (is_empty(c_axes)) return;
  const auto batch = shared(c_axes, a_axes, b_axes, true), summed = shared(b_axes, a_axes, c_axes, false);
  const auto of_a = shared(c_axes, a_axes, b_axes, false), of_b = shared(c_axes, b_axes, a_axes, false);
  const Axis c_batch(c_axes, batch), c_of_a(c_axes, of_a), c_of_b(c_axes, of_b);
  if (is_empty(a_axes)) return void(std::fill_n(c, c_batch.size() * c_of_a.size() * c_of_b.size(), 0.0f));

  const auto with_roles = [&](const float* left, const Labelled& left_axes, const std::vector<int>& rows,
                              const float* right, const Labelled& right_axes, const std::vector<int>& columns) {
    multiply({left, {left_axes, batch}, {left_axes, rows}, {left_axes, summed}},
             {right, {right_axes, batch}, {right_axes, summed}, {right_axes, columns}},
             {c, c_batch, {c_axes, rows}, {c_axes, columns}});
  };
  // Vectors run along the columns, so those should be many, and neighbours in c.
  if (c_of_b.size() == 1 || (c_of_a.size() > 1 && c_of_a.step == 1))
    return with_roles(b, b_axes, of_b, a, a_axes, of_a);
  with_roles(a, a_axes, of_a, b, b_axes, of_b);
}

}  // namespace returnn_tf
