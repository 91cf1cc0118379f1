// Vectors of SIMD_LANES floats, in the vector extensions of GCC and Clang.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {
namespace {

constexpr int kLanes = SIMD_LANES;
using Floats = float __attribute__((vector_size(kLanes * 4)));
using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));

ALWAYS_INLINE Index at_most(Index value, Index limit) { return value < limit ? value : limit; }
ALWAYS_INLINE Floats splat(float value) { return value - Floats{}; }

ALWAYS_INLINE Floats load(const float* source) {
  Floats vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

ALWAYS_INLINE void store(float* target, Floats vector) { __builtin_memcpy(target, &vector, sizeof vector); }

// At the end of a row, where only `count` floats are left.
ALWAYS_INLINE Floats load(const float* source, Index count) {
  if (count >= kLanes) return load(source);
  float lanes[kLanes] = {};
  for (Index i = 0; i < count; ++i) lanes[i] = source[i];
  return load(lanes);
}

ALWAYS_INLINE void store(float* target, Floats vector, Index count) {
  if (count >= kLanes) return store(target, vector);
  float lanes[kLanes];
  store(lanes, vector);
  for (Index i = 0; i < count; ++i) target[i] = lanes[i];
}

// exp(x) - 1 = 2^n expm1(r) + 2^n - 1, with x = n ln 2 + r. Saturates beyond |x| = 87, and passes NaN on.
ALWAYS_INLINE Floats expm1(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = 0.6931471805599453 - kLn2High;
  x = x > 87.0f ? splat(87.0f) : x;
  x = x < -87.0f ? splat(-87.0f) : x;
  const Floats rounded = x * 1.442695041f + kRounder, n = rounded - kRounder;
  const Floats r = x - n * kLn2High - n * kLn2Low;
  const Floats power = (Floats)(((Bits)rounded + 127) << 23);
  const Floats taylor = 1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))));
  return power * (r + r * r * taylor) + (power - 1.0f);
}

ALWAYS_INLINE Floats sigmoid(Floats x) { return 1.0f / (2.0f + expm1(-x)); }

ALWAYS_INLINE Floats tanh(Floats x) {
  const Floats e = expm1(x + x);
  return e / (e + 2.0f);
}

}  // namespace
}  // namespace returnn_tf
