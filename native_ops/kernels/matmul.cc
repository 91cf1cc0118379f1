#include "kernels/matmul.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "kernels/machine.h"
#include "kernels/row_list.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskRows = 1100;    // enough to pay for the packing, and for the usual 1024 with a bias
constexpr Index kFewRows = 128;      // they would spend much of their time waiting for the weights
constexpr Index kLapRows = 96;       // after so many, a task looks whether other threads have run out of work
constexpr double kSharedWork = 2e6;  // the least that pays for splitting a task

Factor block_of(const Factor& b, Index k, Index column, Index max_depth, Index max_columns) {
  return {b.transposed ? b.rows.from(column, k) : b.rows.from(k, column), std::min(max_depth, b.depth - k),
          std::min(max_columns, b.columns - column), b.transposed};
}

// A block of the result, and how far it has come: all its rows have the depth before k, and those before `next_row`
// have one more part of it.
struct Task {
  Index row, end_row, column, end_column;
  Index k = 0, next_row = row;
};

// c = addend + bias + a @ b. No result depends on how it is cut into tasks.
struct Product {
  const Simd& simd;
  InRows a;
  const Factor& b;
  InRows addend;
  OutRows c;
  const float* bias;
  Index part;  // of the depth, which is added at a time

  // For few rows and a packed factor.
  void stream(const Task& task) const {
    const Panels panels = packed_panels(simd, b, 0, task.column);
    simd.multiply_streaming(next_block(task, task.end_row - task.row, b.depth, panels), part);
  }

  // Cores differ in speed, and a team grows when another ends. So once half of its threads are without a task, all
  // split what is left of the others'.
  void run(Team& team, std::vector<Task> tasks) const {
    while (!tasks.empty()) {
      double work = 0;
      for (const Task& task : tasks) work += work_left(task);
      std::atomic<Index> unfinished = tasks.size();
      team.run(tasks.size(), work, [&](Index i) {
        tasks[i] = proceed(tasks[i], [&] { return 2 * unfinished <= team.size(); });
        if (is_done(tasks[i])) --unfinished;
      });
      for (const Task& task : std::exchange(tasks, {})) {
        if (!is_done(task)) split(task, ceil_div(team.size(), unfinished), tasks);
      }
    }
  }

 private:
  bool is_done(const Task& task) const { return task.k >= b.depth; }
  Index first_open_row(const Task& task) const { return task.k + part < b.depth ? task.row : task.next_row; }
  Index open_rows(const Task& task) const { return task.end_row - first_open_row(task); }

  double work_left(const Task& task) const {
    return (open_rows(task) + kCopyWork) * (b.depth - task.k) * (task.end_column - task.column);
  }

  BlockProduct next_block(const Task& task, Index rows, Index depth, Panels panels) const {
    const Index row = task.next_row, column = task.column;
    const InRows sums = (task.k == 0 ? addend : InRows(c)).from(row, column);
    const float* first_bias = task.k == 0 && bias ? bias + column : nullptr;
    return {rows, depth, task.end_column - column, a.from(row, task.k), panels, sums, c.from(row, column), first_bias};
  }

  // To its end, unless others are idle while enough is left to share.
  template <typename Condition>
  Task proceed(Task task, const Condition& others_are_idle) const {
    alignas(64) float packed[kBlockDepth * kBlockColumns];
    for (; !is_done(task); task.k += part, task.next_row = task.row) {
      const Factor block = block_of(b, task.k, task.column, part, task.end_column - task.column);
      const Panels panels = b.packed ? packed_panels(simd, b, task.k, task.column) : pack(simd, block, packed);
      while (const Index left = task.end_row - task.next_row) {
        const Index rows = left < 3 * kLapRows / 2 ? left : kLapRows;
        simd.multiply(next_block(task, rows, block.depth, panels));
        task.next_row += rows;
        if (open_rows(task) >= kLapRows && work_left(task) >= kSharedWork && others_are_idle()) return task;
      }
    }
    return task;
  }

  void split(const Task& task, Index threads, std::vector<Task>& tasks) const {
    const Index first = first_open_row(task), rows = open_rows(task), count = std::min(threads, 2 * rows / kLapRows);
    for (Index i = 0; i < count; ++i) {
      const Index row = first + rows * i / count, end = first + rows * (i + 1) / count;
      tasks.push_back({row, end, task.column, task.end_column, task.k, std::clamp(task.next_row, row, end)});
    }
  }
};

}  // namespace

Panels pack(const Simd& simd, const Factor& b, float* panels) {
  const Index width = simd.panel_width;
  if (!b.transposed) simd.cut_into_panels(b.rows, b.depth, b.columns, panels);
  for (Index column = 0; b.transposed && column < b.columns; column += width) {
    float* panel = panels + column * b.depth;
    if (b.columns - column < width) std::fill_n(panel, width * b.depth, 0.0f);
    simd.transpose(b.rows.from(column, 0), std::min(width, b.columns - column), b.depth, panel, width);
  }
  return {panels, b.depth * width, width};
}

void pack_whole(Team& team, const Simd& simd, const Factor& b, float* panels) {
  const Index width = 2 * simd.panel_width;
  team.run(ceil_div(b.columns, width), kCopyWork * b.depth * b.columns, [&](Index task) {
    const Index column = task * width;
    pack(simd, block_of(b, 0, column, b.depth, width), panels + column * b.depth);
  });
}

void multiply(Team& team, Index rows, InRows a, const Factor& b, InRows addend, OutRows c, const float* bias) {
  if (rows == 0 || b.columns == 0) return;
  const Simd& simd = active_simd();
  if (b.depth == 0) return simd.multiply({rows, 0, b.columns, a, {}, addend, c, bias});

  // Each group of rows has to pack all of b for itself, unless that is done already.
  const Index row_blocks = round_up(ceil_div(rows, kTaskRows), row_groups(team, rows, b.packed ? 32 : 320));
  const Index depth = even_part(b.depth, kBlockDepth), pair = 2 * simd.panel_width, pairs = ceil_div(b.columns, pair);
  const Index block_pairs = std::clamp<Index>(cache_size() / 2 / depth / pair, 1, kBlockColumns / pair);
  const Index column_blocks =
      std::min(pairs, round_up(ceil_div(pairs, block_pairs), ceil_div(team.size(), row_blocks)));
  const Index count = row_blocks * column_blocks;
  const auto task_at = [&](Index index) {
    const Index i = index / column_blocks, j = index % column_blocks;
    return Task{rows * i / row_blocks, rows * (i + 1) / row_blocks, pairs * j / column_blocks * pair,
                std::min(b.columns, pairs * (j + 1) / column_blocks * pair)};
  };
  const Product product = {simd, a, b, addend, c, bias, depth};
  if (b.packed && rows <= row_blocks * kFewRows) {
    return team.run(count, (rows + kCopyWork) * b.depth * b.columns, [&](Index i) { product.stream(task_at(i)); });
  }
  std::vector<Task> tasks(count);
  for (Index i = 0; i < count; ++i) tasks[i] = task_at(i);
  product.run(team, std::move(tasks));
}

void weight_gradients(Team& team, std::initializer_list<WeightGradient> matrices, const Factor& d_y, float* d_b) {
  const Index stride = (ceil_div(d_y.depth, kLine) | 1) * kLine;  // an odd number of lines spreads over the cache
  RowList<float> results;
  for (const WeightGradient& matrix : matrices) {
    for (Index row = 0; row < matrix.width; ++row) results.append(matrix.d_w + row * d_y.columns);
  }
  const Index width = results.size();
  const Buffer transposed((width + 1) * stride);
  team.run(ceil_div(d_y.depth, kLine), kCopyWork * d_y.depth * width, [&](Index task) {
    const Index row = task * kLine;
    float* target = transposed.get() + row;
    for (const WeightGradient& matrix : matrices) {
      active_simd().transpose(matrix.x.from(row, 0), std::min(kLine, d_y.depth - row), matrix.width, target, stride);
      target += matrix.width * stride;
    }
  });
  if (d_b) {  // it is the product with one more row, of ones
    std::fill_n(transposed.get() + width * stride, d_y.depth, 1.0f);
    results.append(d_b);
  }
  multiply(team, results.size(), RowList(transposed.get(), stride, results.size()).all(), d_y, {}, results.all());
}

}  // namespace returnn_tf
