#include "writer/variable.hpp"

namespace insitu {

VariableDescriptor VariableDescriptor::from_config(const VariableConfig& config) {
  const Mode& mode = config.codec.mode;
  const bool needs_ranges = insitu::needs_global_ranges(mode);
  const bool uses_ranges = needs_ranges || std::holds_alternative<TargetPsnr>(mode);
  return {.description = config.describe(),
          .shape = config.global_layout.shape,
          .range_count = uses_ranges ? config.global_layout.get_field_count() : 0,
          .needs_global_ranges = needs_ranges,
          .ratio = std::holds_alternative<TargetRatio>(mode) ? std::get<TargetRatio>(mode).ratio : 0};
}

VariableDescriptor VariableDescriptor::read(ByteReader& in) {
  VariableDescriptor descriptor;
  descriptor.description.resize(in.read_varint("option count"));
  for (auto& [key, value] : descriptor.description) {
    key = in.read_string();
    value = in.read_string();
  }
  descriptor.shape = read_indices(in);
  descriptor.range_count = in.read_varint("range count");
  descriptor.needs_global_ranges = in.read_varint("global ranges flag");
  descriptor.ratio = in.read_fixed<double>();
  return descriptor;
}

void VariableDescriptor::write(ByteWriter& out) const {
  out.write_varint(description.size());
  for (const auto& [key, value] : description) {
    out.write_string(key);
    out.write_string(value);
  }
  write_indices(shape, out);
  out.write_varint(range_count);
  out.write_varint(needs_global_ranges);
  out.write_fixed(ratio);
}

}  // namespace insitu
