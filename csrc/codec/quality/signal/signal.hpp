// The values that the quality codec works on: one field of a block, as float32 in normalised units.
#pragma once

#include <cmath>
#include <functional>

#include "codec/quality/lanes.hpp"
#include "codec/quality/signal/output_map.hpp"

namespace insitu {

// The normalised values of a box are (values - offset) * gain.
struct ValueRows {
  View<const float> values;
  float offset = 0;
  float gain = 1;
};

// Boxes are in the block's indices. Outputs are packed and padded.
class Signal {
 public:
  virtual ~Signal() = default;

  // Writes the means of the cells of `box`, with masked values filled in smoothly.
  virtual void read_means(const Box& box, const Extent& cell_edges, Normalization normalization,
                          float* means) const = 0;
  // Writes the values of `box`, with NaN where a mask or a constant region restores them exactly.
  virtual void read_values(const Box& box, Normalization normalization, float* values) const = 0;
  // Returns what read_values would write, without a copy if possible, and otherwise in `buffer`. Rows are contiguous.
  // Those of fewer than 16 values are padded.
  virtual ValueRows get_rows(const Box& box, Normalization normalization, float* buffer) const = 0;
  // Starts to load the row in `box` into the cache.
  virtual void prefetch_row(const Box& box) const = 0;
};

}  // namespace insitu
