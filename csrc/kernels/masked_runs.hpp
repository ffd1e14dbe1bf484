// Run-length encoding of the bit patterns of a field's masked values, in C order.
#pragma once

#include <vector>

#include "core/bitmask.hpp"

namespace insitu {

struct MaskedRun {
  Index end;  // The number of masked values in this run and all earlier ones.
  std::uint64_t pattern;
};

using MaskedRuns = std::vector<MaskedRun>;

// Returns the runs of the values of `field` whose bit in `mask` is set.
template <class T>
MaskedRuns collect_masked_runs(View<const T> field, const Bitmask& mask);

}  // namespace insitu
