// One call's hold on the current GPU: its stream, matrix products, and kernels with a thread for each unit.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/rows.h"

// The part of cuBLAS that we use, with int for its enums. Declared here, so that building needs no more than nvcc, and
// the library uses whichever cuBLAS its framework has loaded.
extern "C" {
struct cublasContext;
int cublasCreate_v2(cublasContext** handle);
int cublasSetStream_v2(cublasContext* handle, cudaStream_t stream);
int cublasSgemm_v2(cublasContext* handle, int transpose_a, int transpose_b, int m, int n, int k, const float* alpha,
                   const float* a, int lda, const float* b, int ldb, const float* beta, float* c, int ldc);
}

namespace returnn_tf::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA cannot ") + action + ": " + cudaGetErrorString(status) + ".");
}

inline void check_blas(int status, const char* action) {
  if (status == 0) return;
  throw std::runtime_error(std::string("cuBLAS cannot ") + action + ": status " + std::to_string(status) + ".");
}

template <typename Task>
__global__ void each_unit_kernel(Index count, int units, Task task) {
  const Index stride = Index(gridDim.x) * blockDim.x;
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) task(i / units, i % units);
}

// Dense and row-major.
struct Matrix {
  const float* data;
  bool is_transposed = false;
};

// Calls on one GPU take turns at queueing, because they share a cuBLAS handle and the kernels' attributes.
class Device {
 public:
  explicit Device(void* stream)
      : stream(static_cast<cudaStream_t>(stream)), id_(current()), shared_(shared(id_)), turn_(shared_.mutex) {}

  int attribute(cudaDeviceAttr name) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, id_), "describe the GPU");
    return value;
  }

  // CUDA has read pageable memory by the time that the call returns.
  template <typename T>
  void upload(const std::vector<T>& table, T* target) const {
    if (table.empty()) return;
    check(cudaMemcpyAsync(target, table.data(), table.size() * sizeof(T), cudaMemcpyHostToDevice, stream),
          "copy to the GPU");
  }

  // task(row, unit)
  template <typename Task>
  void each_unit(Index rows, int units, Task task) const {
    constexpr int kThreads = 256;
    if (rows * units == 0) return;
    const int blocks = std::min<Index>(ceil_div(rows * units, kThreads), 1 << 16);
    each_unit_kernel<<<blocks, kThreads, 0, stream>>>(rows * units, units, task);
    check(cudaGetLastError(), "start a kernel");
  }

  // c [rows, columns] = a [rows, depth] @ b [depth, columns], in float32 and not TF32. No size may be 0.
  void multiply(int rows, int depth, int columns, Matrix a, Matrix b, float* c) {
    if (!shared_.blas) {
      cublasContext* handle = nullptr;
      check_blas(cublasCreate_v2(&handle), "start");
      shared_.blas = handle;
    }
    if (!blas_has_stream_) check_blas(cublasSetStream_v2(shared_.blas, stream), "use the stream");
    blas_has_stream_ = true;
    // cuBLAS is column-major, so it sees each matrix transposed: c' = b' @ a'.
    const float one = 1, zero = 0;
    const int a_stride = a.is_transposed ? rows : depth, b_stride = b.is_transposed ? depth : columns;
    check_blas(cublasSgemm_v2(shared_.blas, b.is_transposed, a.is_transposed, columns, rows, depth, &one, b.data,
                              b_stride, a.data, a_stride, &zero, c, columns),
               "multiply");
  }

  const cudaStream_t stream;

 private:
  struct Shared {
    std::mutex mutex;
    cublasContext* blas = nullptr;  // never destroyed: at exit, CUDA may be gone already
  };

  static int current() {
    int id = 0;
    check(cudaGetDevice(&id), "find a GPU");
    return id;
  }

  static Shared& shared(int id) {
    static std::mutex mutex;
    static std::map<int, Shared> devices;
    const std::lock_guard<std::mutex> lock(mutex);
    return devices[id];
  }

  const int id_;
  Shared& shared_;
  const std::lock_guard<std::mutex> turn_;
  bool blas_has_stream_ = false;
};

}  // namespace returnn_tf::cuda
