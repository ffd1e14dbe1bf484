// The samples section: a few full-resolution tiles, on which the reader fine-tunes a generator.
#pragma once

#include <functional>

#include "codec/masks/field_metadata.hpp"

namespace insitu {

// A block's part of one tile.
struct TrainingSample {
  Index field_index;
  Extent start;  // In the global grid.
  Extent count;
  std::vector<double> values;  // In C order, with NaN at masked points.
};

// Appends to `out` the tiles of `field`, which has `metadata`, that are selected at `step`, coded with
// `quantiser_step`.
template <class T>
void write_training_samples(const FieldSource<T>& field, const FieldMetadata& metadata, Index step,
                            double quantiser_step, ByteWriter& out);

// Decodes the samples of `record`. find_metadata(field_index) returns null for a field that the block does not have.
std::vector<TrainingSample> read_training_samples(
    const Record& record, const std::function<const FieldMetadata*(Index field_index)>& find_metadata);

}  // namespace insitu
