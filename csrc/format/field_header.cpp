#include "format/field_header.hpp"

namespace insitu {
namespace {

constexpr int kHasInliersFlag = 1;
constexpr int kHasMaskFlag = 2;
constexpr int kHasFillValueFlag = 4;
constexpr int kConstantRegionShift = 3;
constexpr int kMaxFlags =
    FieldHeader::kMaxConstantRegions << kConstantRegionShift | kHasInliersFlag | kHasMaskFlag | kHasFillValueFlag;

FieldHeader read_header(Index field_index, ScalarType type, ByteReader& in) {
  const int flags = in.read_varint("field header flags", kMaxFlags);
  FieldHeader header{.field_index = field_index,
                     .has_mask = bool(flags & kHasMaskFlag),
                     .constant_region_count = flags >> kConstantRegionShift};
  if (flags & kHasInliersFlag) {
    header.range.low = read_finite_value("range minimum", type, in);
    header.range.high = read_finite_value("range maximum", type, in);
  }
  if (flags & kHasFillValueFlag) header.fill_value = read_finite_value("fill value", type, in);
  if (header.range.has_width()) header.mean = in.read_fixed<float>();
  if (!is_codable(header.range))
    throw CorruptRecordError(concat("range [", header.range.low, ", ", header.range.high, "] of field ", field_index,
                                    " is too narrow or too wide"));
  if (!(0 <= header.mean && header.mean <= 1))
    throw CorruptRecordError(
        concat("normalised mean ", double(header.mean), " of field ", field_index, " is outside [0, 1]"));
  return header;
}

}  // namespace

void write_value(double value, ScalarType type, ByteWriter& out) {
  dispatch_float_type(type, [&]<class T>(T) { out.write_fixed<T>(value); });
}

double read_finite_value(const char* field_name, ScalarType type, ByteReader& in) {
  const double value = dispatch_float_type(type, [&]<class T>(T) { return double(in.read_fixed<T>()); });
  if (!std::isfinite(value)) throw CorruptRecordError(concat(field_name, " ", value, " is not finite"));
  return value;
}

void FieldHeader::write(ScalarType type, ByteWriter& out) const {
  const bool has_inliers = range.low <= range.high;
  const bool has_fill_value = !std::isnan(fill_value);
  out.write_varint(has_inliers * kHasInliersFlag | has_mask * kHasMaskFlag | has_fill_value * kHasFillValueFlag |
                   constant_region_count << kConstantRegionShift);
  if (has_inliers) {
    write_value(range.low, type, out);
    write_value(range.high, type, out);
  }
  if (has_fill_value) write_value(fill_value, type, out);
  if (range.has_width()) out.write_fixed(mean);
}

std::vector<FieldHeader> FieldHeader::read_all(const Record& record) {
  const Layout& layout = record.layout;
  ByteReader in{record.get_section(SectionTag::field_headers)};
  if (std::ssize(in.remaining) < layout.get_field_count())
    throw CorruptRecordError(concat("field header section of ", in.remaining.size(), " bytes is too short for ",
                                    layout.get_field_count(), " fields"));
  std::vector<FieldHeader> headers;
  for (const Layout::FieldLocation field : layout.list_fields(get_contiguous_strides(layout.count)))
    headers.push_back(read_header(field.index, layout.type, in));
  return headers;
}

}  // namespace insitu
