// The per-value validity test that the CPU and GPU kernels apply.
#pragma once

#include <type_traits>

#include "core/geometry.hpp"

namespace insitu {

// The unsigned integer type with the size of the floating-point type T.
template <class T>
using BitPattern = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

// Accepts values from `low` to `high`, except `fill_value`. Valid values are averaged and coded. The others (NaN,
// infinity, the fill value and outliers) are masked, and stored bit for bit.
template <class T>
struct ValidFilter {
  T low = std::numeric_limits<T>::lowest();
  T high = std::numeric_limits<T>::max();
  T fill_value = std::numeric_limits<T>::quiet_NaN();

  INSITU_INLINE constexpr bool operator()(T value) const {
    return (low <= value) & (value <= high) & (value != fill_value);
  }
};

}  // namespace insitu
