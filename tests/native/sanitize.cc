// Runs every kernel on random sizes, from several threads at once.
// test_sanitizers.py builds it with each sanitizer. Each array is an allocation
// of exactly its size, so that a step beyond it is seen.
#include <cstdio>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "kernels/activation.h"
#include "kernels/adam.h"
#include "kernels/additive_attention.h"
#include "kernels/best_pairs.h"
#include "kernels/bias.h"
#include "kernels/cache.h"
#include "kernels/contraction.h"
#include "kernels/convolution.h"
#include "kernels/copies.h"
#include "kernels/ctc.h"
#include "kernels/depthwise.h"
#include "kernels/edit_distance.h"
#include "kernels/layer_norm.h"
#include "kernels/legacy_lstm.h"
#include "kernels/linear.h"
#include "kernels/lstm.h"
#include "kernels/lstm_gates.h"
#include "kernels/lstm_steps.h"
#include "kernels/projected_lstm.h"
#include "kernels/row_list.h"
#include "kernels/softmax.h"

namespace returnn_tf {
namespace {

class Trial {
 public:
  explicit Trial(int seed) : random_(seed) {}

  void run() {
    lstm(size(3, 9), size(6, 60), size(40, 200));
    linear(size(9, 300), size(40, 400), size(40, 300));
    rows();
    convolution(size(9, 200), size(9, 70), 1 + size(4, 20));
    attention();
    search();
    alignments();
  }

  void run_large() {
    lstm(6, 1, 801), lstm(6, 2, 801);  // weights beyond all threads' caches
    lstm(100, 1, 170);                 // many steps that threads share
    linear(800, 600, 70);              // few tasks, which idle threads split
    convolution(4000, 40, 15);         // gradients in several turns
  }

 private:
  // Mostly small, and at times large enough for several blocks and threads.
  Index size(Index small, Index large) { return random_() % (random_() % 3 ? small : large); }

  template <typename T, typename Draw>
  T* array(Index count, const Draw& draw) {
    T* data = new T[count];
    arrays_.emplace_back(data, [](T* p) { delete[] p; });
    for (Index i = 0; i < count; ++i) data[i] = draw();
    return data;
  }

  float* floats(Index count) {
    return array<float>(count, [&] { return int(random_() % 2001 - 1000) * 2e-4f; });
  }
  bool* flags(Index count) {
    return array<bool>(count, [&] { return random_() % 4 != 0; });
  }
  int32_t* below(Index limit, Index count) {
    return array<int32_t>(count, [&] { return random_() % limit; });
  }

  std::vector<Index> some_of(Index rows) {
    std::vector<Index> chosen;
    for (Index row = 0; row < rows; ++row) {
      if (random_() % 4) chosen.push_back(row);
    }
    return chosen;
  }

  void lstm(Index t, Index b, Index n) {
    const Index f = size(9, 400), g = 4 * n;
    const float* mask = array<float>(t * b, [&] { return random_() % 4 != 0; });
    Lstm lstm = {t, b, n, floats(n * g), floats(b * n), floats(b * n), mask, size(1, 2), random_() % 2 ? 1 : -1};
    float *y = floats(t * b * n), *c = floats(t * b * n), *gates = floats(t * b * g);
    lstm_forward(lstm, gates, {y, c, gates}, floats(b * n));
    lstm_backward(lstm, {y, c, gates}, floats(t * b * n), floats(b * n),
                  {floats(t * b * g), floats(n * g), floats(b * n), floats(b * n)});

    const LegacyLstm legacy = {t, b, n, lstm.w, lstm.c0, mask};
    legacy_lstm_forward(legacy, floats(t * b * g), y, gates, floats(b * n));
    legacy_lstm_backward(legacy, y, gates, floats(t * b * n), floats(b * n), floats(t * b * g), floats(n * g),
                         floats(b * n));

    Projection input = {f, floats(t * b * f), random_() % 2 == 0, floats(f * g), floats(g)};
    const Tape<float> tape = {floats(real_frames(lstm) * g), floats(real_frames(lstm) * n)};
    taped_lstm(lstm, input, y, floats(b * n), tape);
    taped_lstm_backward(lstm, input, y, {tape.gates, tape.c}, floats(t * b * n), floats(b * n),
                        {tape.gates, floats(f * g), floats(g), floats(n * g), floats(b * n), floats(b * n)});
    taped_lstm_input_gradient(lstm, input, tape.gates, floats(t * b * f));

    float *recurrent = floats(packed_recurrent_size(n)), *w = floats(packed_weights_size(f, g, false));
    {
      Team team;
      pack_recurrent_weights(team, n, lstm.w, recurrent);
    }
    pack_weights(f, g, input.w, false, w);
    lstm.w = recurrent;
    input.w = w;
    projected_lstm(lstm, input, y, floats(b * n));

    const LstmStep step = {b, n, floats(b * n)};
    lstm_gates(step, floats(b * g), floats(b * g), floats(b * n), floats(b * n));
    lstm_gates_gradients(step, floats(b * g), floats(b * n), floats(b * n), floats(b * n), floats(b * g),
                         floats(b * n));
  }

  void linear(Index r, Index f, Index g) {
    const Linear linear = {r, f, g, some_of(r)};
    const Index real = linear.real.size(), size = packed_weights_size(f, g, true);
    float *x = floats(r * f), *w = floats(f * g), *y = floats(r * g), *packed = floats(size),
          *log = floats(real * (f + g));
    linear_forward(linear, x, {w, nullptr, 0}, floats(g), floats(r * g), y);
    std::fill_n(x, r / 2 * f, 1.0f);  // rows that repeat
    linear_forward(linear, x, {w, nullptr, 0}, nullptr, nullptr, y);
    pack_weights(f, g, w, true, packed);
    linear_input_gradient(linear, {w, random_() % 2 ? packed : nullptr, size}, y, x);
    linear_weight_gradients(linear, x, y, w, floats(g));
    log_rows(linear, x, y, log);
    logged_weight_gradients(real, f, g, log, w, floats(g));
  }

  void rows() {
    const Index r = size(9, 600), f = 1 + size(20, 150), taps = 1 + size(4, 20);
    float *x = floats(r * f), *y = floats(r * f), *normalizer = floats(r);
    const auto kind = Activation(random_() % 4);
    activate(kind, r * f, x, y);
    activation_gradient(kind, r * f, x, y, y);
    float* halves = floats(2 * r * f);
    gate(r, f, halves, y);
    gate_gradient(r, f, halves, y, halves);
    adam_update({0.1, 0.9, 0.99, 1e-8, r % 2 == 0}, r * f, x, y, floats(r * f), floats(r * f));
    const LayerNorm norm = {r, f, x, floats(f), 1e-6};
    layer_norm(norm, floats(f), y);
    layer_norm_gradients(norm, y, y, floats(f), floats(f));
    softmax({r, f, x}, RowList<const bool>(flags(r * f), f, r).all(), y);
    softmax_gradient(r, f, y, x, x);
    log_softmax({r, f, x}, y);
    log_softmax_gradient(r, f, y, x, x);
    add_to_rows(r, f, x, floats(f), x);
    sum_rows(r, f, x, floats(f));
    label_scores({r, f, x}, below(f, r), {floats(r), floats(r), below(1, r), normalizer});
    label_scores_gradient({r, f, x}, below(f, r), normalizer, floats(r), floats(r), x);
    keep_rows(r, f, flags(r), x, floats(r * f), false, y);
    cut_rows(r, f, x, {{floats(r), 1}, {floats(r * (f - 1)), f - 1}});
    slice_rows(2, r, taps, f, Index(random_() % 9) - 4, 0, floats(2 * r * f), floats(2 * taps * f));
    const Depthwise conv = {2, r + taps, f, taps, floats(2 * (r + taps) * f), floats(taps * f)};
    depthwise(conv, floats(2 * conv.windows() * f));
    depthwise_gradients(conv, floats(2 * conv.windows() * f), floats(2 * conv.frames * f), floats(taps * f));
  }

  void convolution(Index t, Index c, Index k) {
    const Index b = 1 + size(2, 3), g = size(9, 40);
    const Convolution conv = {b, t + k, c, k, g, 1 + size(1, 3)};
    float *x = floats(b * conv.frames * c), *w = floats(k * c * g), *y = floats(b * conv.windows() * g);
    convolve(conv, x, w, y);
    convolution_input_gradient(conv, w, y, x);
    convolution_weight_gradient(conv, x, y, w);
  }

  void attention() {
    const Shape sizes = {size(3, 5), size(3, 260), size(34, 220), size(34, 340), 2};  // batch, rows, columns, two sums
    const auto shuffled = [&](std::vector<int> labels) {
      std::shuffle(labels.begin(), labels.end(), random_);
      Labelled x = {{}, labels};
      for (const int label : labels) x.shape.push_back(sizes[label]);
      return x;
    };
    const Labelled a = shuffled({0, 1, 3, 4}), b = shuffled({0, 2, 3, 4}), c = shuffled({0, 1, 2});
    const auto filled = [&](const Labelled& x) { return floats(offsets_of(x.shape, strides_of(x.shape)).size()); };
    contract(filled(a), a, filled(b), b, filled(c), c);

    const Index r = size(9, 400), f = size(20, 300);
    const RowList<float> keys(floats(r * f), f, r), d_keys(floats(r * f), f, r), query(floats(f), 0, r),
        d_query(floats(f), 0, r);
    const AdditiveAttention attention = {r, f, some_of(r), keys.all(), query.all(), floats(f)};
    additive_energies(attention, floats(r));
    additive_energy_gradients(attention, floats(r), d_keys.all(), d_query.all(), floats(f));
  }

  void search() {
    const Index b = size(3, 20), k = 1 + size(3, 9), v = 1 + size(9, 600), d = size(9, 70), t = size(3, 20);
    best_pairs({b, k, v, floats(b * k * v), true, floats(b * k), flags(b * k), floats(v)}, k, floats(b * k),
               below(1, b * k));
    const Cache cache = {t, b, k, 2, d, t, floats(t * b * k * 2 * d), below(k, b * k * t)};
    cached_energies(cache, floats(b * k * 2 * d), floats(b * k * 2 * t));
    cached_contexts(cache, floats(b * k * 2 * t), floats(b * k * 2 * d));
  }

  void alignments() {
    const Index b = size(3, 14), t = size(9, 60), u = size(4, 30);
    const Sequences targets = {b, u, below(4, b * u), below(u + 1, b)};
    const Ctc ctc = {t, 5, floats(b * t * 5), below(t + 1, b), targets, 4, random_() % 2 == 0};
    ctc_loss(ctc, floats(b), floats(b * t * 5), flags(b));
    ctc_align(ctc, below(1, b * t), floats(b), flags(b));
    edit_distance(targets, {b, t, below(4, b * t), below(t + 1, b)}, below(1, b));
  }

  std::mt19937 random_;
  std::vector<std::shared_ptr<void>> arrays_;
};

void run_trials(int first_seed) {
  for (int seed = first_seed; seed < first_seed + 15; ++seed) Trial(seed).run();
  Trial(first_seed).run_large();
}

}  // namespace
}  // namespace returnn_tf

int main() {
  std::thread other(returnn_tf::run_trials, 100);
  returnn_tf::run_trials(200);
  other.join();
  returnn_tf::run_trials(300);  // alone, and so with all threads
  std::puts("finished");
}
