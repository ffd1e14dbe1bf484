#include "writer/encoding/block_series.hpp"

#include <numeric>
#include <utility>

#include "codec/task_scheduling.hpp"

namespace insitu {
namespace {

constexpr Index kMaxPartSize = 1 << 22;  // The predictive codec loses 6 to 14% with half of this.

// Returns near-equal parts of `layout`, in C order, or none if it is small. No cut divides a coarse cell.
std::vector<Layout> list_parts(const Layout& layout) {
  std::vector<int> axes(layout.count.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (layout.is_reduced()) axes = layout.get_spatial_axes();
  Indices part_counts(layout.count.size(), 1);
  const auto get_part_length = [&](int axis) { return ceil_div(layout.count[axis], part_counts[axis]); };
  const auto get_part_size = [&] {
    return std::transform_reduce(axes.begin(), axes.end(), Index(1), std::multiplies{}, get_part_length);
  };
  if (get_part_size() <= kMaxPartSize) return {};
  while (get_part_size() > kMaxPartSize) ++part_counts[*std::ranges::max_element(axes, {}, get_part_length)];

  std::vector<Layout> parts{layout};
  for (const int axis : axes) {
    const Index start = layout.start[axis];
    const Index count = layout.count[axis];
    const auto get_cut = [&](Index index) {
      const Index cut = start + index * count / part_counts[axis];
      return index == part_counts[axis] ? cut : std::max(start, cut - cut % layout.scale[axis]);
    };
    for (Layout part : std::exchange(parts, {})) {
      for (Index index = 0; index < part_counts[axis]; ++index) {
        part.start[axis] = get_cut(index);
        part.count[axis] = get_cut(index + 1) - get_cut(index);
        if (part.count[axis] > 0) parts.push_back(part);
      }
    }
  }
  return parts;
}

ArrayView get_part_view(ArrayView values, const Layout& whole, const Layout& part) {
  Index offset = 0;
  for (size_t axis = 0; axis < part.start.size(); ++axis)
    offset += (part.start[axis] - whole.start[axis]) * values.stride[axis];
  values.data = static_cast<const char*>(values.data) + offset * whole.type.size;
  return values;
}

std::vector<FieldRanges> list_by_field_index(const std::map<Index, FieldRanges>& ranges) {
  std::vector<FieldRanges> list(ranges.rbegin()->first + 1);
  for (const auto& [field_index, field_ranges] : ranges) list[field_index] = field_ranges;
  return list;
}

}  // namespace

BlockSeries::BlockSeries(const Layout& layout, const CodecConfig& config)
    : whole_(layout, config), part_layouts_(list_parts(layout)), part_frame_encoders_(part_layouts_.size()) {}

FrameList BlockSeries::encode(const ArrayView& values, Index step, const Mode& mode,
                              BlockEncoder::GlobalRanges global_ranges, Compressor& compressor) try {
  latest_ranges_.clear();
  if (is_always_split(mode, values.device.has_value())) {
    std::vector<FieldRanges> block_ranges;
    if (needs_global_ranges(mode) && global_ranges.empty()) {
      block_ranges = list_by_field_index(measure_ranges(values));
      global_ranges = block_ranges;
    }
    const auto encode_part = [&](BlockEncoder& encoder, const ArrayView& part) {
      return encoder.encode(part, step, mode, global_ranges);
    };
    return encode_parts(values, step, mode, encode_part, compressor);
  }
  std::optional<FrameList> frames = encode_untiled_fields(values, step, mode, global_ranges, compressor);
  return frames ? std::move(*frames) : encode_whole(values, step, mode, global_ranges, compressor);
} catch (...) {
  *this = BlockSeries(whole_.get_layout(), whole_.get_config());
  throw;
}

Index BlockSeries::count_tasks(const Mode& mode) const {
  return std::max<Index>(is_always_split(mode, false) ? part_layouts_.size() : 1, whole_.count_tasks(mode));
}

bool BlockSeries::is_always_split(const Mode& mode, bool is_on_device) const {
  if (part_layouts_.empty()) return false;
  if (!whole_.get_layout().is_reduced() || std::holds_alternative<Lossless>(mode)) return true;
  return is_pointwise_bound(mode) && whole_.prefers_speed() && !is_on_device;
}

// Under a PSNR target, returns the frames of the parts if no field of the block gets a codec with tile groups. The
// parts follow the plans of the whole block, so cutting it changes no guarantee.
std::optional<FrameList> BlockSeries::encode_untiled_fields(const ArrayView& values, Index step, const Mode& mode,
                                                            BlockEncoder::GlobalRanges global_ranges,
                                                            Compressor& compressor) {
  const auto* target = std::get_if<TargetPsnr>(&mode);
  if (!target || target->is_searched || part_layouts_.empty() || values.device || !may_have_untiled_fields_)
    return std::nullopt;
  const std::vector<PlannedField> fields = whole_.plan_fields(values, mode, global_ranges);
  if (!lacks_tile_groups(fields)) return std::nullopt;
  for (const PlannedField& field : fields) latest_ranges_[field.index] = field.ranges;
  const auto encode_part = [&](BlockEncoder& encoder, const ArrayView& part) {
    return encoder.encode_part(part, step, fields);
  };
  return encode_parts(values, step, Lossless{}, encode_part, compressor);
}

FrameList BlockSeries::encode_parts(const ArrayView& values, Index step, const Mode& mode,
                                    const EncodePart& encode_part, Compressor& compressor) {
  if (parts_.empty()) {
    whole_.reset_history();
    CodecConfig config = whole_.get_config();
    config.effort = whole_.prefers_speed() ? Effort::fast : Effort::best;
    for (const Layout& layout : part_layouts_) parts_.emplace_back(layout, config);
  }
  std::vector<FrameList> part_frames(parts_.size());
  run_outer_tasks(parts_.size(), values.device ? kSequential : parts_[0].count_tasks(mode), [&](Index index) {
    BlockEncoder& encoder = parts_[index];
    const Bytes record = encode_part(encoder, get_part_view(values, whole_.get_layout(), encoder.get_layout()));
    part_frames[index] = part_frame_encoders_[index].encode(encoder, record, step, compressor);
  });
  FrameList frames;
  for (FrameList& frame : part_frames) frames.append(std::move(frame));
  return frames;
}

FrameList BlockSeries::encode_whole(const ArrayView& values, Index step, const Mode& mode,
                                    BlockEncoder::GlobalRanges global_ranges, Compressor& compressor) {
  parts_.clear();
  const Bytes record = whole_.encode(values, step, mode, global_ranges);
  for (const PlannedField& field : whole_.get_latest_fields()) latest_ranges_[field.index] = field.ranges;
  may_have_untiled_fields_ = lacks_tile_groups(whole_.get_latest_fields());
  return whole_frame_encoder_.encode(whole_, record, step, compressor);
}

}  // namespace insitu
