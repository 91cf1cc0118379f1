// An op is a table of its tensors and one function. The table gives its definition, its shape inference, the checks
// of its inputs and the allocation of its outputs.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/tf_c_api.h"

namespace returnn_tf {

struct Argument {
  const char* name;
  TF_DataType type;
  // One capital letter for each axis. Axes with the same letter have the same size.
  // A leading * stands for any number of axes.
  const char* axes;
};

class Call;

struct Op {
  const char* name;
  std::vector<Argument> inputs, outputs;
  void (*compute)(const Call&);  // reports bad input by throwing
};

// One run of an op, whose inputs have passed the checks and whose outputs are allocated.
class Call {
 public:
  virtual int64_t size(char axis) const = 0;  // of *, the product

  template <typename T = float>
  const T* input(const char* name) const {
    return static_cast<const T*>(data(name));
  }

  template <typename T = float>
  T* output(const char* name) const {
    return static_cast<T*>(data(name));
  }

 protected:
  ~Call() = default;
  virtual void* data(const char* name) const = 0;
};

void infer_shapes(const Op& op, TF_ShapeInferenceContext* context, TF_Status* status);
void run(const Op& op, TF_OpKernelContext* context);
bool register_op(const Op& op, void (*infer_shapes)(TF_ShapeInferenceContext*, TF_Status*),
                 void (*run)(void*, TF_OpKernelContext*));

// Call it in a static initialiser, so that a plain dlopen registers the op.
template <const Op& op>
bool register_op() {
  return register_op(
      op, [](TF_ShapeInferenceContext* context, TF_Status* status) { infer_shapes(op, context, status); },
      [](void*, TF_OpKernelContext* context) { run(op, context); });
}

}  // namespace returnn_tf
