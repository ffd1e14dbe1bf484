// Scalar arithmetic of the quality codec. The CPU and the GPU run this same code.
#pragma once

#include <bit>
#include <cmath>

#include "core/geometry.hpp"

// INSITU_SHARED marks an inline function that CUDA kernels may call too. INSITU_UNROLL precedes a short loop.
#ifdef __CUDACC__
#define INSITU_SHARED __host__ __device__ __forceinline__
#define INSITU_UNROLL _Pragma("unroll")
#else
#define INSITU_SHARED INSITU_INLINE
#define INSITU_UNROLL _Pragma("GCC unroll 16")
#endif

namespace insitu {

constexpr int kLaneCount = 16;

INSITU_SHARED float min_value(float a, float b) { return a < b ? a : b; }
INSITU_SHARED float max_value(float a, float b) { return a > b ? a : b; }
INSITU_SHARED float clamp_value(float value, float low, float high) { return min_value(max_value(value, low), high); }

// Approximates log2 of a positive `value` to within 0.005.
INSITU_SHARED float approximate_log2(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  const float fraction = float(bits & 0x7fffff) * 0x1p-23f;
  return float(bits) * 0x1p-23f - 127 + 0.346f * fraction * (1 - fraction);
}

}  // namespace insitu
