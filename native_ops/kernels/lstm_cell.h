// The arithmetic of one LSTM unit, for the CPU's vectors and for CUDA's scalars. `Math` has sigmoid and tanh of a T.
#pragma once

#ifdef __CUDACC__
#define CELL_FUNCTION __device__ __forceinline__
#else
#define CELL_FUNCTION inline __attribute__((always_inline))
#endif

namespace returnn_tf {

template <typename T>
struct Gates {
  T candidate, input, forget, output;
};

template <typename T>
struct CellGradient {
  Gates<T> gates;  // before their activation
  T previous_c;
};

template <typename Math, typename T>
CELL_FUNCTION Gates<T> activate_gates(const Gates<T>& sums) {
  return {Math::tanh(sums.candidate), Math::sigmoid(sums.input), Math::sigmoid(sums.forget),
          Math::sigmoid(sums.output)};
}

template <typename T>
CELL_FUNCTION T cell_state(const Gates<T>& gates, T previous_c) {
  return gates.forget * previous_c + gates.input * gates.candidate;
}

template <typename Math, typename T>
CELL_FUNCTION T cell_output(const Gates<T>& gates, T c) {
  return gates.output * Math::tanh(c);
}

// d_c is what the next step passes back to c. d_y includes what it passes back to y.
template <typename Math, typename T>
CELL_FUNCTION CellGradient<T> cell_gradient(const Gates<T>& gates, T previous_c, T c, T d_y, T d_c) {
  const T candidate = gates.candidate, input = gates.input, forget = gates.forget, output = gates.output;
  const T tanh_c = Math::tanh(c);
  d_c += d_y * output * (1.0f - tanh_c * tanh_c);
  return {{d_c * input * (1.0f - candidate * candidate), d_c * candidate * input * (1.0f - input),
           d_c * previous_c * forget * (1.0f - forget), d_y * tanh_c * output * (1.0f - output)},
          d_c * forget};
}

}  // namespace returnn_tf
