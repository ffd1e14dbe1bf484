#include "codec/reading/field_part.hpp"

#include "core/parallel.hpp"

namespace insitu {
namespace {

constexpr Index kMaxTaskPoints = 2 * kMaxTileGroupSize;

template <class T>
void fill_view(View<T> values, T value) {
  for_each_index(make_box({values.extent[0], values.extent[1], 1}), [&](Index i, Index j, Index) {
    T* const row = values.get_row(i, j);
    for (Index k = 0; k < values.extent[2]; ++k) row[k * values.stride[2]] = value;
  });
}

template <class T>
void copy_view(View<const T> source, View<T> target) {
  const Index length = target.extent[2];
  for_each_index(make_box({target.extent[0], target.extent[1], 1}), [&](Index i, Index j, Index) {
    if (source.stride[2] == 1 && target.stride[2] == 1) {
      std::copy_n(source.get_row(i, j), length, target.get_row(i, j));
    } else {
      for (Index k = 0; k < length; ++k) target(i, j, k) = source(i, j, k);
    }
  });
}

void check_whole_cells(const FieldPart& part, const Box& box) {
  for (int axis = 0; axis < 3; ++axis) {
    const Span block = part.block_points[axis];
    const auto is_boundary = [&](Index point) {
      return point == block.begin || point == block.end || point % part.axes[axis].scale == 0;
    };
    if (is_boundary(box[axis].begin) && is_boundary(box[axis].end)) continue;
    throw_invalid_argument(concat("the range [", box[axis].begin, ", ", box[axis].end,
                                  ") does not consist of complete cells of the block [", block.begin, ", ", block.end,
                                  ")"));
  }
}

}  // namespace

FieldPart::FieldPart(std::shared_ptr<const DecodedBlock> decoded_block, Index index,
                     std::shared_ptr<const DecodedTileGroup> decoded_group)
    : block(std::move(decoded_block)), field_index(index), tile_group(std::move(decoded_group)) {
  const Layout& layout = block->layout;
  if (!layout.is_reduced()) throw_invalid_argument("the block is not downsampled, so it has no fields");
  if (!block->fields.empty()) {
    if (!block->fields.contains(index)) throw_invalid_argument(concat("the block does not contain field ", index));
    field = &block->fields.at(index);
  }
  if (bool(tile_group) != (field && field->is_tiled))
    throw_invalid_argument(concat("field ", index, " needs a tile group exactly if it is tiled"));
  axes = layout.get_axes();
  block_points = {axes[0].block, axes[1].block, axes[2].block};
  points = block_points;
  for (int axis = 0; tile_group && axis < 3; ++axis) {
    const Index start = block_points[axis].begin;
    points[axis] = {start + tile_group->box[axis].begin, start + tile_group->box[axis].end};
  }
}

const MaskedValues& FieldPart::get_masked_values() const {
  static const MaskedValues kNoValues;
  if (tile_group) return tile_group->masked_values;
  return field ? field->metadata.masked_values : kNoValues;
}

std::vector<Box> FieldPart::split_overlap(const Box& request) const {
  const Box overlap = intersect_boxes(points, request);
  const Extent extent = get_extent(overlap);
  if (get_volume(extent) == 0) return {};
  const int axis = extent[0] > 1 ? 0 : extent[1] > 1 ? 1 : 2;
  const Index scale = axes[axis].scale;
  const Index length = std::max<Index>(kMaxTaskPoints / (get_volume(extent) / extent[axis]) / scale, 1) * scale;
  std::vector<Box> boxes;
  for (Index begin = overlap[axis].begin / scale * scale; begin < overlap[axis].end; begin += length) {
    boxes.push_back(overlap);
    boxes.back()[axis] = overlap[axis] & Span{begin, begin + length};
  }
  return boxes;
}

template <class T>
void FieldPart::write_inliers(const Box& box, View<T> values) const {
  const Box block_box = get_relative_box(box, block_points);
  const Box part_box = get_relative_box(box, points);
  if (tile_group && tile_group->levels) {
    thread_local std::vector<double> buffer;
    View<const double> levels{};
    if (tile_group->tile) {
      const auto upsampled =
          View<double>::make_contiguous(reserve_padded(buffer, get_volume(values.extent)), values.extent);
      tile_group->tile->write_values(part_box, upsampled);
      levels = upsampled;
    } else if (field->values.data) {
      levels = block->get_field_values<double>(field_index).get_subview(block_box);
    }
    expand_levels<T>(*tile_group->levels, levels, part_box, field->metadata.header.range, values);
  } else if (tile_group && tile_group->tile) {
    tile_group->tile->write_values(part_box, values);
  } else if (!field || field->values.data) {
    copy_view(block->get_field_values<T>(field_index).get_subview(block_box), values);
  } else {
    fill_view(values, T(field->metadata.header.range.high));
  }
}

template <class T>
void FieldPart::write_values(const Box& box, const PartialCellSums& partial_cell_sums, View<T> values) const {
  const bool is_upsampled = field && field->mode == FieldMode::coarse && field->metadata.header.range.has_width();
  if (is_upsampled) {
    const bool conserves_means = block->layout.filter == Filter::mean;
    return constrain_values(field->metadata, axes, conserves_means ? field->cell_means.data() : nullptr,
                            partial_cell_sums, values, get_relative_box(box, block_points));
  }
  write_inliers(box, values);
  write_exact_values(box, values);
}

template <class T>
void FieldPart::write_exact_values(const Box& box, View<T> values) const {
  if (field) field->metadata.restore_exact_values(values, axes, get_relative_box(box, block_points));
  if (tile_group) tile_group->masked_values.restore_values(values, get_relative_box(box, points));
}

void FieldPart::clear_exact_points(const Box& box, View<double> values) const {
  if (!field) return;
  fill_constant_regions(field->metadata.constant_regions, axes, values, get_relative_box(box, block_points), 0.0);
  const Box part_box = get_relative_box(box, points);
  get_masked_values().for_each_span(part_box, [&](Index i, Index j, Span columns, std::uint64_t) {
    fill_view(values.get_subview(get_relative_box({Span{i, i + 1}, Span{j, j + 1}, columns}, part_box)), 0.0);
  });
}

template <class T>
void write_parts(std::span<const FieldPart> parts, const Box& request, View<T> values) {
  PartialCellSums partial_cell_sums;
  std::vector<std::pair<const FieldPart*, Box>> tasks;
  for (const FieldPart& part : parts) {
    if (part.block->layout.type.size != sizeof(T))
      throw_invalid_argument(
          concat("a block has float", 8 * part.block->layout.type.size, ", not float", 8 * sizeof(T)));
    for (const Box& box : part.split_overlap(request)) {
      tasks.emplace_back(&part, box);
      if (!part.has_cell_means()) continue;
      check_whole_cells(part, box);
      if (parts.size() == 1 || part.block->layout.filter != Filter::mean) continue;
      partial_cell_sums.add_block(part.field->metadata, part.axes, part.field->cell_means.data(),
                                  values.get_subview(get_relative_box(box, request)),
                                  get_relative_box(box, part.block_points));
    }
  }
  run_parallel(tasks.size(), [&](Index task) {
    const auto& [part, box] = tasks[task];
    part->write_values(box, partial_cell_sums, values.get_subview(get_relative_box(box, request)));
  });
}

template void FieldPart::write_values(const Box&, const PartialCellSums&, View<float>) const;
template void FieldPart::write_values(const Box&, const PartialCellSums&, View<double>) const;
template void FieldPart::write_exact_values(const Box&, View<float>) const;
template void FieldPart::write_exact_values(const Box&, View<double>) const;
template void write_parts(std::span<const FieldPart>, const Box&, View<float>);
template void write_parts(std::span<const FieldPart>, const Box&, View<double>);

}  // namespace insitu
