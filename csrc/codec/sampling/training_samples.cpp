#include "codec/sampling/training_samples.hpp"

#include "codec/sampling/tile_sampling.hpp"
#include "codec/transform/transform_codec.hpp"

namespace insitu {
namespace {

constexpr Index kMaxCellsPerTile = 64;  // On one axis.

// Every sample is a keyframe, so this cache carries no state from one to the next. It only saves the construction.
TransformCodec& get_sample_encoder(const Extent& extent) {
  thread_local std::optional<TransformCodec> codec;
  if (!codec || codec->get_extent() != extent) codec.emplace(extent, TransformCodec::kSampleOptions);
  return *codec;
}

// Decodes from `in` the values of `box` of a block with `metadata` and `axes`.
std::vector<double> read_sample_values(const FieldMetadata& metadata, const Axes& axes, const Box& box,
                                       ByteReader& in) {
  const Extent extent = get_extent(box);
  TransformCodec codec(extent, TransformCodec::kSampleOptions, in);
  std::vector<double> values(get_volume(extent));
  const auto tile = View<double>::make_contiguous(values.data(), extent);
  codec.decode(in, metadata.header.range, tile);
  fill_constant_regions(metadata.constant_regions, axes, tile, box);
  if (const Bitmask& mask = metadata.masked_values.mask) {
    for_each_index(box, [&](Index i, Index j, Index k) {
      if (mask(i, j, k)) tile(i - box[0].begin, j - box[1].begin, k - box[2].begin) = NAN;
    });
  }
  return values;
}

}  // namespace

template <class T>
void write_training_samples(const FieldSource<T>& field, const FieldMetadata& metadata, Index step,
                            double quantiser_step, ByteWriter& out) {
  const FieldHeader& header = metadata.header;
  const Tiling tiling = make_sample_tiling(field.axes);
  std::vector<T> host_buffer;
  std::vector<T> inpaint_buffer;
  for (const Index tile_index : tiling.select_sample_tiles(step, header.field_index)) {
    if (out.bytes.empty()) {
      for (const Index cell_count : tiling.cells_per_tile) out.write_varint(cell_count);
    }
    out.write_varint(header.field_index);
    out.write_varint(tile_index);
    const Box box = tiling.get_tile_box(tile_index);
    const View<const T> tile = inpaint_masked_points(field.get_host_view(box, host_buffer), metadata.masked_values.mask,
                                                     box, T(header.range.get_midpoint()), inpaint_buffer);
    get_sample_encoder(tile.extent).encode(tile, header.range, quantiser_step, true, out);
  }
}

std::vector<TrainingSample> read_training_samples(const Record& record,
                                                  const std::function<const FieldMetadata*(Index)>& find_metadata) {
  if (!record.has_section(SectionTag::samples)) return {};
  ByteReader in{record.get_section(SectionTag::samples)};
  Tiling tiling{record.layout.get_axes(), {}};
  for (Index& cell_count : tiling.cells_per_tile) {
    cell_count = in.read_varint("sample tile size", kMaxCellsPerTile);
    if (cell_count == 0) throw CorruptRecordError("sample tile size is 0");
  }
  std::vector<TrainingSample> samples;
  while (!in.remaining.empty()) {
    const Index field_index = in.read_varint("sample field index");
    const Index tile_index = in.read_varint("sample tile index", get_volume(tiling.get_tile_counts()) - 1);
    const FieldMetadata* metadata = find_metadata(field_index);
    if (!metadata || !metadata->header.range.has_width())
      throw CorruptRecordError(concat("sample field index ", field_index, " names no varying field of the block"));
    const Box box = tiling.get_tile_box(tile_index);
    if (get_volume(get_extent(box)) == 0)
      throw CorruptRecordError(concat("sample tile ", tile_index, " lies outside its block"));
    Extent start;
    for (int axis = 0; axis < 3; ++axis) start[axis] = tiling.axes[axis].block.begin + box[axis].begin;
    samples.push_back({field_index, start, get_extent(box), read_sample_values(*metadata, tiling.axes, box, in)});
  }
  return samples;
}

template void write_training_samples(const FieldSource<float>&, const FieldMetadata&, Index, double, ByteWriter&);
template void write_training_samples(const FieldSource<double>&, const FieldMetadata&, Index, double, ByteWriter&);

}  // namespace insitu
