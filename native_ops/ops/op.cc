#include "ops/op.h"

#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "kernels/memory.h"

namespace returnn_tf {
namespace {

using Shape = std::vector<int64_t>;
constexpr int64_t kUnknown = -1;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<TF_Status> new_status() { return {TF_NewStatus(), TF_DeleteStatus}; }
Owned<TF_ShapeHandle> own(TF_ShapeHandle* shape) { return {shape, TF_DeleteShapeHandle}; }

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + (size == kUnknown ? "?" : std::to_string(size));
  return "[" + text + "]";
}

// The sizes of an op's axes, as far as its inputs have shown them.
class Axes {
 public:
  Axes() {
    for (int64_t& size : named_) size = kUnknown;
  }

  void learn(const Argument& argument, const Shape& shape) {
    const bool has_leading = argument.axes[0] == '*';
    const char* letters = argument.axes + has_leading;
    const int64_t extra = int64_t(shape.size()) - int64_t(std::strlen(letters));
    if (has_leading && !knows_leading_ && extra >= 0) {
      leading_.assign(extra, kUnknown);
      knows_leading_ = true;
    }
    const Shape expected = shape_of(argument);
    bool fits = shape.size() == expected.size();
    for (size_t i = 0; fits && i < shape.size(); ++i) {
      fits = shape[i] == expected[i] || shape[i] == kUnknown || expected[i] == kUnknown;
    }
    if (!fits) {
      throw std::invalid_argument(std::string(argument.name) + " has the shape " + describe(shape) + ", but needs " +
                                  describe(expected) + ".");
    }
    for (int64_t i = 0; i < int64_t(shape.size()); ++i) {
      if (shape[i] != kUnknown) (i < extra ? leading_[i] : named_[letters[i - extra] - 'A']) = shape[i];
    }
  }

  bool knows_rank_of(const Argument& argument) const { return argument.axes[0] != '*' || knows_leading_; }

  Shape shape_of(const Argument& argument) const {
    Shape shape;
    for (const char* axis = argument.axes; *axis; ++axis) {
      if (*axis == '*') {
        shape = leading_;
      } else {
        shape.push_back(size(*axis));
      }
    }
    return shape;
  }

  int64_t size(char axis) const { return axis == '*' ? product(leading_) : named_[axis - 'A']; }

  static int64_t product(const Shape& shape) {
    uint64_t count = 1;
    for (const int64_t size : shape) count *= size;
    return count;
  }

 private:
  int64_t named_[26];
  Shape leading_;
  bool knows_leading_ = false;
};

class KernelCall final : public Call {
 public:
  KernelCall(const Op& op, TF_OpKernelContext* context) {
    const auto status = new_status();
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      TF_Tensor* tensor = nullptr;
      TF_GetInput(context, i, &tensor, status.get());
      keep(op.inputs[i], tensor, status.get());
      Shape shape(TF_NumDims(tensor));
      for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor, axis);
      axes_.learn(op.inputs[i], shape);
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const Argument& output = op.outputs[i];
      const Shape shape = axes_.shape_of(output);
      TF_Tensor* tensor =
          TF_AllocateOutput(context, i, output.type, shape.data(), shape.size(), bytes(output, shape), status.get());
      keep(output, tensor, status.get());
      prefer_huge_pages(TF_TensorData(tensor), bytes(output, shape));
    }
  }

  int64_t size(char axis) const override { return axes_.size(axis); }

 private:
  // Empty inputs can have huge axes, and TensorFlow aborts on a shape whose size overflows.
  static int64_t bytes(const Argument& output, const Shape& shape) {
    int64_t count = TF_DataTypeSize(output.type);
    for (const int64_t size : shape) {
      if (__builtin_mul_overflow(count, size, &count)) throw std::bad_alloc();
    }
    return count;
  }

  void keep(const Argument& argument, TF_Tensor* tensor, const TF_Status* status) {
    if (TF_GetCode(status) == TF_RESOURCE_EXHAUSTED) throw std::bad_alloc();
    if (TF_GetCode(status) != TF_OK) throw std::runtime_error(TF_Message(status));
    tensors_.push_back({argument.name, {tensor, TF_DeleteTensor}});
  }

  void* data(const char* name) const override {
    for (const Named& named : tensors_) {
      if (std::strcmp(named.name, name) == 0) return TF_TensorData(named.tensor.get());
    }
    throw std::logic_error(std::string("there is no tensor ") + name + ".");
  }

  struct Named {
    const char* name;
    Owned<TF_Tensor> tensor;
  };
  std::vector<Named> tensors_;
  Axes axes_;
};

// No exception may reach TensorFlow.
template <typename Action>
void report_failure(const Op& op, TF_Status* status, const Action& action) {
  try {
    action();
  } catch (const std::bad_alloc&) {
    TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, (std::string(op.name) + ": out of memory.").c_str());
  } catch (const std::exception& error) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, (std::string(op.name) + ": " + error.what()).c_str());
  }
}

Shape read_shape(TF_ShapeInferenceContext* context, TF_ShapeHandle* handle) {
  const Owned<TF_DimensionHandle> dimension(TF_NewDimensionHandle(), TF_DeleteDimensionHandle);
  Shape shape(TF_ShapeInferenceContextRank(context, handle));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    TF_ShapeInferenceContextDim(context, handle, axis, dimension.get());
    shape[axis] = TF_DimensionHandleValue(dimension.get());
  }
  return shape;
}

Owned<TF_ShapeHandle> make_shape(TF_ShapeInferenceContext* context, const Shape& shape, TF_Status* status) {
  auto handle = own(TF_ShapeInferenceContextScalar(context));
  for (const int64_t size : shape) {
    const auto axis = own(TF_ShapeInferenceContextVectorFromSize(context, size));
    TF_ShapeInferenceContextConcatenateShapes(context, handle.get(), axis.get(), handle.get(), status);
  }
  return handle;
}

std::string declaration(const Argument& argument) {
  const TF_DataType type = argument.type;
  return std::string(argument.name) + (type == TF_FLOAT ? ": float" : type == TF_INT32 ? ": int32" : ": bool");
}

}  // namespace

void infer_shapes(const Op& op, TF_ShapeInferenceContext* context, TF_Status* status) {
  report_failure(op, status, [&] {
    Axes axes;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const auto input = own(TF_NewShapeHandle());
      TF_ShapeInferenceContextGetInput(context, i, input.get(), status);
      if (TF_ShapeInferenceContextRankKnown(context, input.get())) {
        axes.learn(op.inputs[i], read_shape(context, input.get()));
      }
    }
    TF_ShapeInferenceContextSetUnknownShape(context, status);
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      if (!axes.knows_rank_of(op.outputs[i])) continue;
      const auto output = make_shape(context, axes.shape_of(op.outputs[i]), status);
      TF_ShapeInferenceContextSetOutput(context, i, output.get(), status);
    }
  });
}

void run(const Op& op, TF_OpKernelContext* context) {
  const auto status = new_status();
  report_failure(op, status.get(), [&] { op.compute(KernelCall(op, context)); });
  if (TF_GetCode(status.get()) != TF_OK) TF_OpKernelContext_Failure(context, status.get());
}

bool register_op(const Op& op, void (*infer_shapes)(TF_ShapeInferenceContext*, TF_Status*),
                 void (*run)(void*, TF_OpKernelContext*)) {
  const auto status = new_status();
  TF_OpDefinitionBuilder* definition = TF_NewOpDefinitionBuilder(op.name);
  for (const Argument& input : op.inputs) TF_OpDefinitionBuilderAddInput(definition, declaration(input).c_str());
  for (const Argument& output : op.outputs) TF_OpDefinitionBuilderAddOutput(definition, declaration(output).c_str());
  TF_OpDefinitionBuilderSetShapeInferenceFunction(definition, infer_shapes);
  TF_RegisterOpDefinition(definition, status.get());
  if (TF_GetCode(status.get()) == TF_OK) {
    TF_RegisterKernelBuilder(op.name, TF_NewKernelBuilder(op.name, "CPU", nullptr, run, nullptr), status.get());
  }
  if (TF_GetCode(status.get()) == TF_OK) return true;
  std::fprintf(stderr, "Cannot register the op %s: %s\n", op.name, TF_Message(status.get()));
  return false;
}

}  // namespace returnn_tf
