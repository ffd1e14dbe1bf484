// Arithmetic on 16 lanes at a time. The lane count is fixed, so every instruction set gives the same bits.
#pragma once

#include <bit>

#include "codec/quality/scalar_math.hpp"
#include "core/simd.hpp"
#include "kernels/dct.hpp"

namespace insitu {

using LaneSums = std::array<float, kLaneCount>;

// Calls visit(lane) in a loop that the compiler vectorises. Iterations must be independent.
template <class Visit>
INSITU_INLINE void for_each_lane(Visit visit) {
#pragma GCC ivdep
#pragma GCC unroll 1
  for (int lane = 0; lane < kLaneCount; ++lane) visit(lane);
}

// Calls visit(index) for each index below `count`, vectorised. Iterations must be independent.
template <class Visit>
INSITU_INLINE void for_each_element(Index count, Visit visit) {
#pragma GCC ivdep
  for (Index index = 0; index < count; ++index) visit(index);
}

// The same, as a kernel of its own on the widest instruction set. `visit` should capture by value.
template <class Visit>
void map_elements(Index count, Visit visit) {
  run_vectorised([&](auto) INSITU_LAMBDA { for_each_element(count, visit); });
}

// Calls visit(index) for each index below `count` rounded up to whole lanes. Arrays need that much padding.
template <class Visit>
INSITU_INLINE void for_each_padded(int count, Visit visit) {
  for (Index first = 0; first < count; first += kLaneCount) {
    for_each_lane([&](int lane) INSITU_LAMBDA { visit(first + lane); });
  }
}

// Adds the lanes pairwise: lane i and lane i + 8, then i + 4, i + 2 and i + 1.
INSITU_INLINE float add_lanes(const float* lanes) {
  using Quad = Simd<float, 16>;
  const auto sums = (Quad::load(lanes) + Quad::load(lanes + 8)) + (Quad::load(lanes + 4) + Quad::load(lanes + 12));
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

// Returns the sum of get_term(index) below `count`. Partial sums of 1,024 terms are added in float64.
template <class GetTerm>
double sum_elements(Index count, GetTerm get_term) {
  double total = 0;
  run_vectorised([&](auto) INSITU_LAMBDA {
    Index first = 0;
    while (first + kLaneCount <= count) {
      LaneSums sums{};
      const Index end = std::min(first + 1024, count);
      for (; first + kLaneCount <= end; first += kLaneCount) {
        for_each_lane([&](int lane) INSITU_LAMBDA { sums[lane] += get_term(first + lane); });
      }
      total += add_lanes(sums.data());
    }
    for (; first < count; ++first) total += get_term(first);
  });
  return total;
}

// Starts to load the cache line at `address`, which need not be valid, into the second-level cache.
INSITU_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// Grows `buffer` to hold `count` elements plus padding for whole lanes, and returns its data.
template <class Buffer>
auto* reserve_padded(Buffer& buffer, Index count) {
  if (std::ssize(buffer) < count + 2 * kLaneCount) buffer.resize(count + 2 * kLaneCount);
  return buffer.data();
}

}  // namespace insitu
