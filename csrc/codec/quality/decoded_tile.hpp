// A decoded tile group, from which any box of its output can be computed.
#pragma once

#include "codec/quality/signal/signal.hpp"

namespace insitu {

struct DecodedTile {
  Extent extent;
  Extent cell_edges;
  Floats means;  // Not clipped, packed and padded. If it is empty, every value is output.map.clip(0).
  OutputSettings output;
  std::vector<std::int32_t> corrections;  // For each point. It is empty if there are none, or if `means` includes them.
};

// Writes `box` of `tile` to `out`, in the field's units and within `range`. Its cost follows the size of the box, and
// a point's value does not depend on the box.
template <class T>
void write_tile(const DecodedTile& tile, Normalization normalization, Range range, const Box& box, View<T> out);

}  // namespace insitu
