#include "codec/reading/block_upsampling.hpp"

#include "codec/reading/block_decoder.hpp"
#include "codec/reading/field_part.hpp"
#include "format/repeat_record.hpp"
#include "kernels/byte_shuffle.hpp"
#include "kernels/separable_filter.hpp"

namespace insitu {
namespace {

constexpr Index kMaxTaps = 4;

// Upsamples `values`, a grid of `extent`, along `axis_index`, and updates `extent`. The filter is the Lagrange
// polynomial through the centres of the nearest cells.
void upsample_axis(std::vector<float>& values, Extent& extent, int axis_index, const Axis& axis) {
  const Span cells = axis.get_cells(Filter::mean);
  const Index point_count = axis.block.size();
  const Index tap_count = std::min(kMaxTaps, cells.size());
  const auto get_centre = [&](Index cell) {
    const Span points = axis.get_partial_cell(cells.begin + cell, Filter::mean);
    return (points.begin + points.end - 1) / 2.0;
  };
  std::vector<Index> source_cells;
  std::vector<float> weights;
  for (Index point = 0; point < point_count; ++point) {
    const Index cell = (axis.block.begin + point) / axis.scale - cells.begin;
    const Index first_tap = std::clamp<Index>(cell - (point < get_centre(cell) ? 2 : 1), 0, cells.size() - tap_count);
    for (Index tap = first_tap; tap < first_tap + tap_count; ++tap) {
      double weight = 1;
      for (Index other = first_tap; other < first_tap + tap_count; ++other) {
        if (other != tap) weight *= (point - get_centre(other)) / (get_centre(tap) - get_centre(other));
      }
      source_cells.push_back(tap);
      weights.push_back(weight);
    }
  }
  Extent collapsed_extent{1, extent[axis_index], 1};  // The axes before, the axis itself, and the axes after it.
  for (int other = 0; other < 3; ++other) {
    if (other != axis_index) collapsed_extent[other < axis_index ? 0 : 2] *= extent[other];
  }
  extent[axis_index] = point_count;
  std::vector<float> upsampled(get_volume(extent));
  apply_taps(values.data(), collapsed_extent, source_cells.data(), weights.data(), point_count, tap_count,
             upsampled.data());
  values = std::move(upsampled);
}

template <class T>
void upsample_field(const DecodedField& field, const Axes& axes, View<T> out) {
  const Range range = field.metadata.header.range;
  std::vector<float> normalised;
  for (const double mean : field.cell_means) normalised.push_back((mean - range.low) / range.get_width());
  Extent extent = get_coarse_extent(axes, Filter::mean);
  for (const int axis : {2, 1, 0}) upsample_axis(normalised, extent, axis, axes[axis]);
  const float* next = normalised.data();
  for_each_index(make_box(extent), [&](Index i, Index j, Index k) {
    out(i, j, k) = range.low + std::clamp(*next++, 0.0f, 1.0f) * range.get_width();
  });
}

// Writes the field `field_index` of `block`, which was decoded from `fields`, to `out`.
template <class T>
void write_field(const RecordFields& fields, const std::shared_ptr<DecodedBlock>& block, Index field_index,
                 View<T> out) {
  const DecodedField& field = block->fields.at(field_index);
  if (!field.cell_means.empty()) upsample_field(field, block->layout.get_axes(), out);
  for (Index group = 0; group < (field.is_tiled ? fields.grid->get_count() : 1); ++group) {
    const FieldPart part(block, field_index, TileGroupDecoder(field_index, group).decode(fields, true));
    part.write_values(part.points, {}, out.get_subview(get_relative_box(part.points, part.block_points)));
  }
}

}  // namespace

Bytes upsample_record(const Record& record) {
  const Layout& layout = record.layout;
  if (layout.filter != Filter::mean) throw CorruptRecordError("filter is trilinear, but an operator record needs mean");
  Bytes values(layout.size() * layout.type.size);
  if (record.has_section(SectionTag::values)) {
    unshuffle_bytes(get_stored_values(record), layout.type.size, values.data());
    return values;
  }
  const RecordFields fields(record);
  const auto block = BlockDecoder().decode(fields, true);
  const Indices stride = get_contiguous_strides(layout.count);
  dispatch_float_type(layout.type, [&]<class T>(T) {
    for (const Layout::FieldLocation location : layout.list_fields(stride)) {
      const View<T> out =
          layout.make_field_view(reinterpret_cast<T*>(values.data()) + location.offset, layout.count, stride);
      write_field(fields, block, location.index, out);
    }
  });
  return values;
}

Bytes transcode_to_values(const Record& record, const Layout& layout) {
  const Bytes values = upsample_record(record);
  RecordWriter out(layout, 0);
  shuffle_bytes({values.data(), {1}}, {layout.size()}, layout.type.size,
                out.allocate_section(SectionTag::values, values.size()));
  if (record.has_section(SectionTag::fill_value))
    out.write_section(SectionTag::fill_value, record.get_section(SectionTag::fill_value));
  return out.finish();
}

}  // namespace insitu
