// Memory for large arrays.
#pragma once

#include <sys/mman.h>

#include <memory>

#include "kernels/rows.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace returnn_tf {

// A large array is often fresh from the system, and would be faulted in 4 kB at a time. Call this before writing it.
inline void prefer_huge_pages(void* data, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage, end = (address + bytes) & -kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

// Floats that start on a cache line, and are not initialised. The line is found by hand: glibc's aligned allocation
// often cannot reuse the block that it gave for the same size before, so the heap would grow with each batch.
class Buffer {
 public:
  explicit Buffer(Index count) : block_(new float[count + kLine]) {
    prefer_huge_pages(get(), count * sizeof(float));
#ifdef __SANITIZE_ADDRESS__  // or a step into the spare line would go unseen
    ASAN_POISON_MEMORY_REGION(block_.get(), (count + kLine) * sizeof(float));
    ASAN_UNPOISON_MEMORY_REGION(get(), count * sizeof(float));
#endif
  }

  float* get() const { return block_.get() + -(reinterpret_cast<uintptr_t>(block_.get()) / sizeof(float)) % kLine; }

 private:
  std::unique_ptr<float[]> block_;
};

}  // namespace returnn_tf
