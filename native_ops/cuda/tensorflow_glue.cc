// GPU kernels for the ops NativeLstm2 and GradOfNativeLstm2, which ops/ defines. Unlike that folder, this needs the
// stream, which only TensorFlow's C++ API gives. So it is built for one version of TensorFlow.
#define EIGEN_USE_GPU

#include <vector>

#include "cuda/lstm.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace returnn_tf::cuda {
namespace {

namespace tf = tensorflow;

enum Input { kX, kW, kY0, kC0, kMask, kStart, kStep, kY, kC, kGates, kDY, kDLastC };

template <bool kIsBackward>
class LstmKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) override {
    const auto shape = [&](int input) { return context->input(input).shape(); };
    OP_REQUIRES(context, shape(kX).dims() == 3 && shape(kX).dim_size(2) % 4 == 0,
                absl::InvalidArgumentError("x has the shape " + shape(kX).DebugString() + ", but needs [T,B,4n]."));
    const int64_t t = shape(kX).dim_size(0), b = shape(kX).dim_size(1), n = shape(kX).dim_size(2) / 4;
    const std::vector<int64_t> state = {b, n}, frames = {t, b, n}, gates = {t, b, 4 * n};
    const std::vector<int64_t> shapes[] = {gates, {n, 4 * n}, state,  state, {t, b}, {},
                                           {},    frames,     frames, gates, frames, state};
    for (int i = 0; i < context->num_inputs(); ++i) {
      const auto sizes = shape(i).dim_sizes();
      OP_REQUIRES(context, std::vector<int64_t>(sizes.begin(), sizes.end()) == shapes[i],
                  absl::InvalidArgumentError("Input " + std::to_string(i) + " has the shape " + shape(i).DebugString() +
                                             ", which does not go with " + shape(kX).DebugString() + " of x."));
    }

    const std::vector<int64_t> results[][4] = {{frames, frames, gates, state}, {gates, shapes[kW], state, state}};
    float* out[4];
    for (int i = 0; i < 4; ++i) {
      tf::Tensor* tensor = nullptr;
      OP_REQUIRES_OK(context, context->allocate_output(i, tf::TensorShape(results[kIsBackward][i]), &tensor));
      out[i] = static_cast<float*>(tensor->data());
    }

    const auto in = [&](Input input) { return static_cast<float*>(context->input(input).data()); };
    const auto number = [&](Input input) { return context->input(input).scalar<int32_t>()(); };
    ReturnnLstm lstm = {t,         b,      n,       number(kStart), number(kStep), RETURNN_LSTM_AUTOMATIC,
                        in(kMask), in(kW), in(kY0), in(kC0)};
    lstm.y = kIsBackward ? in(kY) : out[0];
    lstm.c = kIsBackward ? in(kC) : out[1];
    lstm.gates = kIsBackward ? in(kGates) : out[2];
    lstm.stream = context->eigen_gpu_device().stream();
    // Freeing it while its work is still queued is safe, since its next user queues behind that, on the same stream.
    tf::Tensor workspace;
    const int64_t bytes = returnn_lstm_workspace_bytes(&lstm, kIsBackward);
    OP_REQUIRES_OK(context, context->allocate_temp(tf::DT_INT8, tf::TensorShape({bytes}), &workspace));
    lstm.workspace = workspace.data();

    const int status = kIsBackward ? returnn_lstm_backward(&lstm, in(kDY), in(kDLastC), out[0], out[1], out[2], out[3])
                                   : returnn_lstm_forward(&lstm, in(kX), out[3]);
    OP_REQUIRES(context, status != RETURNN_LSTM_BAD_ARGUMENT, absl::InvalidArgumentError(returnn_lstm_error()));
    OP_REQUIRES(context, status == RETURNN_LSTM_OK, absl::InternalError(returnn_lstm_error()));
  }
};

// The host plans the steps, so it needs the mask.
#define REGISTER_LSTM(op, kernel)                                                                                 \
  REGISTER_KERNEL_BUILDER(Name(op).Device(tf::DEVICE_GPU).HostMemory("i").HostMemory("start").HostMemory("step"), \
                          kernel)

REGISTER_LSTM("NativeLstm2", LstmKernel<false>);
REGISTER_LSTM("GradOfNativeLstm2", LstmKernel<true>);

}  // namespace
}  // namespace returnn_tf::cuda
