#include <climits>

#include "cuda/lstm.h"
#include "cuda/persistent.cuh"
#include "cuda/stepwise.cuh"

namespace returnn_tf::cuda {
namespace {

// With more sequences, a step is long enough to hide its two launches, and cuBLAS has the better product.
constexpr int kMostPersistentRows = 128;

thread_local std::string last_error;

struct DoesNotFit : std::runtime_error {
  DoesNotFit() : std::runtime_error("the persistent kernel cannot hold these weights on this GPU.") {}
};

// Frames and columns are counted in int, and elements in Index.
bool has_valid_sizes(const ReturnnLstm& lstm) {
  const auto is_small = [](Index size) { return 0 <= size && size <= INT_MAX / kGates; };
  return is_small(lstm.frames) && is_small(lstm.batch) && is_small(lstm.units) &&
         is_small((lstm.frames + 1) * lstm.batch);
}

// Room for the case that every frame is real, so that the size does not depend on the mask.
struct Workspace {
  Workspace(const ReturnnLstm& lstm, bool is_backward) : base(reinterpret_cast<uintptr_t>(lstm.workspace)) {
    const Index frames = lstm.frames * lstm.batch;
    visits = take<Visit>(frames + lstm.batch);
    steps = take<Step>(lstm.frames);
    product = take<float>(lstm.batch * kGates * lstm.units);
    previous_y = take<float>(frames * lstm.units);
    d_gates = take<float>(is_backward ? frames * kGates * lstm.units : 0);
  }

  template <typename T>
  T* take(Index count) {
    T* part = reinterpret_cast<T*>(base + bytes);
    bytes += round_up(count * sizeof(T), 256);
    return part;
  }

  const uintptr_t base;
  size_t bytes = 0;
  Visit* visits;
  Step* steps;
  float *product, *previous_y, *d_gates;
};

Plan checked_plan(const ReturnnLstm& lstm) {
  if (!has_valid_sizes(lstm)) throw std::invalid_argument("the frames, batch or units are negative or too many.");
  if (reinterpret_cast<uintptr_t>(lstm.workspace) % sizeof(float4) != 0) {
    throw std::invalid_argument("the workspace must be aligned to 16 bytes.");
  }
  if (lstm.path < RETURNN_LSTM_AUTOMATIC || lstm.path > RETURNN_LSTM_STEPWISE) {
    throw std::invalid_argument("there is no path " + std::to_string(lstm.path) + ".");
  }
  Lstm timing = {};
  timing.frames = lstm.frames;
  timing.batch = lstm.batch;
  timing.mask = lstm.mask;
  timing.start = lstm.start;
  timing.step = lstm.step;
  return Plan(timing);
}

template <typename Pass>
void run_steps(Device& device, const Pass& pass, const Plan& plan, const Workspace& space, Index path) {
  if (plan.steps.empty()) return;
  const bool pays = plan.steps.size() > 1 && plan.first_rows() <= kMostPersistentRows;
  if (path == RETURNN_LSTM_PERSISTENT || (path == RETURNN_LSTM_AUTOMATIC && pays)) {
    device.upload(plan.steps, space.steps);
    if (run_persistent(device, pass, plan, space.steps)) return;
    if (path == RETURNN_LSTM_PERSISTENT) throw DoesNotFit();
  }
  run_stepwise(device, pass, plan, space.product);
}

// target [count, N] = the state before each of these visits.
void gather_states(const Device& device, States states, const Visit* visits, int count, int n, float* target) {
  device.each_unit(count, n,
                   [=] __device__(Index i, Index unit) { target[i * n + unit] = states.before(visits[i], n, unit); });
}

void forward(const ReturnnLstm& lstm, const float* x, float* last_c) {
  const Plan plan = checked_plan(lstm);
  const int n = lstm.units;
  if (n == 0) return;
  const Workspace space(lstm, false);
  const Visit *masked = space.visits + plan.real_frames, *ends = masked + plan.masked_frames;
  const States all_y = {lstm.y0, lstm.y}, all_c = {lstm.c0, lstm.c};
  const ForwardPass pass = {n, space.visits, lstm.w, x, all_c, lstm.y, lstm.c, lstm.gates, space.previous_y};
  Device device(lstm.stream);

  device.upload(plan.visits, space.visits);
  gather_states(device, all_y, space.visits, plan.first_rows(), n, space.previous_y);
  run_steps(device, pass, plan, space, lstm.path);
  device.each_unit(plan.masked_frames, n, [=] __device__(Index i, Index unit) {
    const Index frame = masked[i].frame;
    pass.y[frame * n + unit] = 0;
    pass.c[frame * n + unit] = all_c.before(masked[i], n, unit);
    store_gates(pass.gates, n, frame, unit, {});
  });
  gather_states(device, all_c, ends, lstm.batch, n, last_c);
}

void backward(const ReturnnLstm& lstm, const float* d_y, const float* d_last_c, float* d_x, float* d_w, float* d_y0,
              float* d_c0) {
  const Plan plan = checked_plan(lstm);
  const int n = lstm.units, batch = lstm.batch;
  if (n == 0) return;
  const Workspace space(lstm, true);
  const Visit *visits = space.visits, *masked = visits + plan.real_frames;
  const States all_y = {lstm.y0, lstm.y}, all_c = {lstm.c0, lstm.c};
  const BackwardPass pass = {n, batch, visits, lstm.w, lstm.gates, d_y, all_c, d_x, d_c0, space.d_gates};
  Device device(lstm.stream);

  device.upload(plan.visits, space.visits);
  device.each_unit(batch, n, [=] __device__(Index b, Index unit) {
    d_y0[b * n + unit] = 0;
    d_c0[b * n + unit] = d_last_c[b * n + unit];
  });
  device.each_unit(plan.masked_frames, n,
                   [=] __device__(Index i, Index unit) { store_gates(d_x, n, masked[i].frame, unit, {}); });
  if (plan.steps.empty()) {
    device.each_unit(n, n, [=] __device__(Index row, Index unit) { store_gates(d_w, n, row, unit, {}); });
    return;
  }
  run_steps(device, pass, plan, space, lstm.path);

  float* d_first_y = space.product;
  device.multiply(plan.first_rows(), kGates * n, n, {space.d_gates}, {lstm.w, true}, d_first_y);
  device.each_unit(plan.first_rows(), n, [=] __device__(Index row, Index unit) {
    d_y0[Index(visits[row].frame % batch) * n + unit] = d_first_y[row * n + unit];
  });
  gather_states(device, all_y, visits, plan.real_frames, n, space.previous_y);
  device.multiply(n, plan.real_frames, kGates * n, {space.previous_y, true}, {space.d_gates}, d_w);
}

// No exception may cross the C interface.
template <typename Action>
int status_of(const Action& action) {
  try {
    action();
    return RETURNN_LSTM_OK;
  } catch (const std::exception& error) {
    last_error = error.what();
    if (dynamic_cast<const std::invalid_argument*>(&error)) return RETURNN_LSTM_BAD_ARGUMENT;
    return dynamic_cast<const DoesNotFit*>(&error) ? RETURNN_LSTM_DOES_NOT_FIT : RETURNN_LSTM_FAILED;
  }
}

}  // namespace
}  // namespace returnn_tf::cuda

using namespace returnn_tf::cuda;

size_t returnn_lstm_workspace_bytes(const ReturnnLstm* lstm, int is_backward) {
  return has_valid_sizes(*lstm) ? Workspace(*lstm, is_backward).bytes : 0;
}

int returnn_lstm_forward(const ReturnnLstm* lstm, const float* x, float* last_c) {
  return status_of([&] { forward(*lstm, x, last_c); });
}

int returnn_lstm_backward(const ReturnnLstm* lstm, const float* d_y, const float* d_last_c, float* d_x, float* d_w,
                          float* d_y0, float* d_c0) {
  return status_of([&] { backward(*lstm, d_y, d_last_c, d_x, d_w, d_y0, d_c0); });
}

const char* returnn_lstm_error() { return last_error.c_str(); }
