// Adapts a record of the ADIOS2 operator to the position of its block in ADIOS2's metadata. The operator does not know
// the global shape, so the layout in its record can differ from the one that a reader derives from the metadata.
#pragma once

#include "format/record.hpp"

namespace insitu {

struct TranscodedRecord {
  Bytes bytes;           // A lossless record of the upsampled values, with the reader's layout.
  bool has_same_fields;  // Whether the original record's field headers and error sketches still apply.
};

// Returns nothing if `record` has the fields and the cell boundaries of `block_layout`, so that it can be decoded as it
// is. Throws CorruptRecordError if its type or its number of values differs from that of `block_layout`.
std::optional<TranscodedRecord> transcode_operator_record(const Record& record, const Layout& block_layout);

}  // namespace insitu
