// Deterministic hashes and low-discrepancy sequences, which are identical on every rank.
#pragma once

#include "core/geometry.hpp"

namespace insitu {

// Returns coordinate `axis` (0 to 3) of point `index` of an additive low-discrepancy sequence, out of 2^32.
// The increments are the inverse powers of the real root of x^5 = x + 1.
constexpr std::uint32_t get_low_discrepancy_value(Index index, int axis) {
  constexpr std::uint32_t kIncrements[4] = {0xDB4F0B91, 0xBBE05633, 0xA0F2EC75, 0x89E18285};
  return std::uint32_t(index) * kIncrements[axis];
}

// Returns get_low_discrepancy_value(index, axis), scaled to [0, length).
constexpr Index get_low_discrepancy_index(Index index, int axis, Index length) {
  return get_low_discrepancy_value(index, axis) * 0x1p-32 * length;
}

INSITU_INLINE constexpr std::uint64_t hash_splitmix64(std::uint64_t value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

}  // namespace insitu
