// Memory for large arrays.
#pragma once

#include <sys/mman.h>

#include <memory>
#include <new>

#include "kernels/rows.h"

namespace returnn_tf {

// A large array is often fresh from the system, and would be faulted in 4 kB at a time. Call this before writing it.
inline void prefer_huge_pages(void* data, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage, end = (address + bytes) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

// Floats that start on a cache line, and are not initialised.
class Buffer {
 public:
  explicit Buffer(Index count) : data_(new (kAlignment) float[count]) {
    prefer_huge_pages(get(), count * sizeof(float));
  }

  float* get() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{kLine * sizeof(float)};
  struct Free {
    void operator()(float* data) const { operator delete[](data, kAlignment); }
  };
  std::unique_ptr<float[], Free> data_;
};

}  // namespace returnn_tf
