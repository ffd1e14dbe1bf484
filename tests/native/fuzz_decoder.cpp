// A libFuzzer harness for all code that parses a run's bytes. `make fuzz` runs it under ASan and UBSan.
//
// An input is the records of one block, each with a 16-bit length prefix. The harness appends their checksums, so that
// mutated records pass verification.
#include <set>

#include "codec/coarse/cell_sums.hpp"
#include "codec/masks/valid_values.hpp"
#include "codec/reading/block_decoder.hpp"
#include "codec/sampling/error_sketch.hpp"
#include "codec/sampling/measured_error.hpp"
#include "core/crc32.hpp"
#include "format/container/frame.hpp"
#include "format/container/packet.hpp"

using namespace insitu;

namespace {

constexpr Index kMaxReconstructedValues = 1 << 18;
constexpr Index kPagingPaddingSize = 1 << 14;
constexpr double kFillValue = 1e20;

Bytes add_checksum(ByteSpan contents) {
  ByteWriter out;
  out.write_bytes(contents);
  append_crc32(out);
  return std::move(out.bytes);
}

struct Decoders {
  BlockDecoder block;
  std::map<std::pair<Index, Index>, TileGroupDecoder> tile_groups;  // By field and tile group.
};

// Returns the parts of the field `field_index`. Of a large block, they are only the first and the last tile group.
std::vector<FieldPart> decode_parts(Decoders& decoders, const RecordFields& fields,
                                    const std::shared_ptr<DecodedBlock>& block, Index field_index) {
  const StoredField* field = fields.find_field(field_index);
  if (!field || !field->is_tiled()) return {FieldPart(block, field_index, nullptr)};
  std::vector<FieldPart> parts;
  for (const Index group : std::set<Index>{0, fields.grid->get_count() - 1}) {
    std::vector<ByteSpan> ranges;
    fields.list_tile_group_ranges(field_index, group, ranges);
    fields.record.fetch(ranges);
    TileGroupDecoder& decoder =
        decoders.tile_groups.try_emplace({field_index, group}, field_index, group, true).first->second;
    parts.emplace_back(block, field_index, decoder.decode(fields, true));
  }
  return parts;
}

// Requests the cell at the far corner of `part`.
template <class T>
void read_last_cell(const FieldPart& part) {
  Box cell;
  Box points;
  for (int axis = 0; axis < 3; ++axis) {
    const Index scale = part.axes[axis].scale;
    const Index index = (part.points[axis].end - 1) / scale;
    cell[axis] = {index, index + 1};
    points[axis] = Span{index * scale, (index + 1) * scale} & part.points[axis];
  }
  const Extent extent = get_extent(points);
  std::vector<T> values(get_volume(extent));
  write_parts<T>({&part, 1}, points, View<T>::make_contiguous(values.data(), extent));
  std::vector<double> flags(values.size());
  part.clear_exact_points(points, View<double>::make_contiguous(flags.data(), extent));
  double sum = 0;
  double weight = 0;
  const CellSums sums{cell, {&sum, {1, 1, 1}, {}}, {&weight, {1, 1, 1}, {}}};
  for (const bool include_outliers : {false, true}) sums.add_part(part, kFillValue, include_outliers);
}

template <class T>
void reconstruct_field(const Record& record, const std::vector<FieldPart>& parts) {
  for (const FieldPart& part : parts) read_last_cell<T>(part);
  if (record.layout.size() > kMaxReconstructedValues) return;
  const Box points = parts[0].block_points;
  std::vector<T> values(get_volume(get_extent(points)));
  const auto view = View<T>::make_contiguous(values.data(), get_extent(points));
  write_parts<T>(parts, points, view);
  if (record.has_section(SectionTag::values)) return;
  for (const ErrorSketch& sketch : ErrorSketch::read_all(record)) {
    if (sketch.header.field_index != parts[0].field_index) continue;
    std::vector<View<const T>> tiles;
    for (const Box& tile : sketch.tiles) tiles.push_back(view.get_subview(tile));
    sketch.estimate_error<T>(tiles);
  }
}

// Returns the record with `contents`. If they start with a zero byte, the rest is padded and rewritten as a paged
// record, since mutations alone would never match the checksum of a page.
Bytes make_record(ByteSpan contents) {
  if (contents.empty() || contents[0] != 0) return add_checksum(contents);
  const Bytes unpaged_bytes = add_checksum(contents.subspan(1));
  const Record unpaged(unpaged_bytes);
  RecordWriter writer(unpaged.layout, unpaged.frames_since_keyframe);
  for (int tag = 1; tag < int(SectionTag::pages); ++tag) {
    const ByteSpan section = unpaged.get_section_or_empty(SectionTag(tag));
    Bytes payload(section.begin(), section.end());
    if (SectionTag(tag) == SectionTag::quality) payload.resize(payload.size() + kPagingPaddingSize);
    if (!payload.empty()) writer.write_section(SectionTag(tag), payload);
  }
  return writer.finish();
}

void decode_record(Decoders& decoders, ByteSpan contents) {
  const Bytes bytes = make_record(contents);
  const auto read_range = [&](Index offset, Index size) {
    return Bytes(bytes.begin() + offset, bytes.begin() + offset + size);
  };
  const Record record(read_range, bytes.size());
  const Layout& layout = record.layout;
  const RecordFields fields(record);
  const auto block = decoders.block.decode(fields, true);
  if (!layout.is_reduced()) return;
  block->decode_samples(record);
  MeasuredError::read_all(record);
  summarize_valid_values(record, kFillValue);
  for (const Layout::FieldLocation field : layout.list_fields(get_contiguous_strides(layout.count))) {
    const std::vector<FieldPart> parts = decode_parts(decoders, fields, block, field.index);
    dispatch_float_type(layout.type, [&]<class T>(T) { reconstruct_field<T>(record, parts); });
  }
  Record(bytes).verify();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const ByteSpan input{data, size};
  Packet::scan_file(input);
  try {
    unbundle_records(add_checksum(input));
  } catch (const CorruptRecordError&) {
  }
  Decoders decoders;
  for (ByteReader in{input}; in.remaining.size() > sizeof(std::uint16_t);) {
    const size_t length = in.read_fixed<std::uint16_t>();
    try {
      decode_record(decoders, in.read_bytes(std::min(length, in.remaining.size())));
    } catch (const std::invalid_argument&) {
    } catch (const UnsupportedVersionError&) {
    }
  }
  return 0;
}
