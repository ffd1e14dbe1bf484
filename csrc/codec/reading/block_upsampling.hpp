// Reconstructs a block from one record, without neighbouring blocks or a generator.
#pragma once

#include "format/record.hpp"

namespace insitu {

// Returns the block of `record` in C order: the cubic interpolation of its cell means, with the record's constraints
// applied. `record` must be a keyframe with the mean filter.
Bytes upsample_record(const Record& record);

// Returns a record with `layout` that stores upsample_record(record) as plain values. Both layouts have the same size.
Bytes transcode_to_values(const Record& record, const Layout& layout);

}  // namespace insitu
