#include "codec/operator_record.hpp"

#include "codec/reading/block_upsampling.hpp"

namespace insitu {
namespace {

bool have_same_fields(const Layout& stored, const Layout& expected) {
  const std::vector<int> spatial_axes = stored.get_spatial_axes();
  if (stored.count != expected.count || spatial_axes != expected.get_spatial_axes()) return false;
  for (size_t axis = 0; axis < stored.shape.size(); ++axis) {
    if (std::ranges::count(spatial_axes, axis)) continue;
    if (stored.start[axis] != expected.start[axis] || stored.shape[axis] != expected.shape[axis]) return false;
  }
  return true;
}

bool have_same_cells(const Layout& stored, const Layout& expected) {
  if (stored.scale != expected.scale || stored.filter != expected.filter) return false;
  for (size_t axis = 0; axis < stored.shape.size(); ++axis) {
    if ((expected.start[axis] - stored.start[axis]) % stored.scale[axis] != 0) return false;
  }
  return true;
}

}  // namespace

std::optional<TranscodedRecord> transcode_operator_record(const Record& record, const Layout& block_layout) {
  const Layout& stored = record.layout;
  if (stored.type != block_layout.type) {
    throw CorruptRecordError(concat("type ", stored.type.kind, stored.type.size, " differs from the block's type ",
                                    block_layout.type.kind, block_layout.type.size));
  }
  if (stored.size() != block_layout.size()) {
    throw CorruptRecordError("its count is " + format_indices(stored.count) + ", but its block's is " +
                             format_indices(block_layout.count));
  }
  const bool has_same_fields = have_same_fields(stored, block_layout);
  if (has_same_fields && have_same_cells(stored, block_layout)) return std::nullopt;
  return TranscodedRecord{transcode_to_values(record, block_layout), has_same_fields};
}

}  // namespace insitu
