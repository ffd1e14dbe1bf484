#include "codec/block_encoder.hpp"

#include <cmath>
#include <cstring>

#include "codec/masks/solid_detection.hpp"
#include "codec/quality/control/tile_encoder.hpp"
#include "codec/quality/device/backend.hpp"
#include "codec/sampling/error_sketch.hpp"
#include "codec/sampling/value_probes.hpp"
#include "codec/task_scheduling.hpp"
#include "kernels/byte_shuffle.hpp"
#include "kernels/cuda/field_source.hpp"

namespace insitu {
namespace {

static_assert(std::copyable<BlockEncoder>);

constexpr double kMinSolidJump = 2;  // In units of the tolerance.

template <class T>
std::unique_ptr<FieldSource<T>> make_field_source(const ArrayView& block, const Layout& layout,
                                                  Layout::FieldLocation field) {
  const auto view =
      layout.make_field_view(static_cast<const T*>(block.data) + field.offset, layout.count, block.stride);
  if (block.device) return make_cuda_field_source(view, layout.get_axes(), *block.device);
  return make_cpu_field_source(view, layout.get_axes());
}

template <class T>
FieldRanges get_field_ranges(const FieldStatistics<T>& statistics, const MissingRule& rule) {
  ValidSummary valid{statistics.range};
  valid.include_outliers<T>(statistics.masked_runs, rule);
  return {valid.range, statistics.range};
}

// Removes the constant regions that the codec of `mode` restores exactly itself.
void remove_redundant_regions(FieldMode mode, FieldMetadata& metadata) {
  std::erase_if(metadata.constant_regions, [&](const ConstantRegion& region) {
    return mode == FieldMode::integer || (mode == FieldMode::logarithmic && region.value == 0);
  });
  metadata.header.constant_region_count = metadata.constant_regions.size();
}

// Returns the plan of a part with `summary` of the field `whole`. A part may have other outliers than the whole.
FieldPlan inherit_plan(const PlannedField& whole, const FieldSummary& summary) {
  const Range range = whole.summary.range;
  const bool is_within_range = range.low <= summary.range.low && summary.range.high <= range.high;
  FieldPlan plan = whole.plan;
  if (plan.mode == FieldMode::lossless || !is_within_range || summary.marker_count > whole.summary.marker_count)
    return {FieldMode::lossless, {0.0}};
  if (!summary.range.has_width()) return {FieldMode::constant, plan.target};
  plan.quality.value_count = summary.valid_count;
  return plan;
}

// Returns the number of varints that start the section `tag`, before the data of its first field.
int count_prefix_varints(SectionTag tag) {
  if (tag == SectionTag::samples) return std::tuple_size_v<Extent>;
  return tag == SectionTag::error_sketch ? 1 : 0;
}

// Moves the sections of one field, `source`, to the end of those of the earlier fields, `target`.
void append_sections(SectionWriters source, SectionWriters& target) {
  for (auto& [tag, section] : source) {
    if (section.bytes.empty()) continue;
    ByteWriter& out = target[tag];
    if (out.bytes.empty()) {
      out = std::move(section);
      continue;
    }
    ByteReader in{section.bytes};
    for (int index = 0; index < count_prefix_varints(tag); ++index) in.read_varint("section prefix");
    out.write_bytes(in.remaining);
  }
}

}  // namespace

bool lacks_tile_groups(std::span<const PlannedField> fields) {
  const auto is_constant = [](const PlannedField& field) { return field.plan.mode == FieldMode::constant; };
  const auto has_tile_groups = [](const PlannedField& field) {
    const FieldPlan& plan = field.plan;
    return plan.mode == FieldMode::quality || plan.mode == FieldMode::coarse ||
           (plan.mode == FieldMode::logarithmic && !plan.quality.prefers_speed);
  };
  return std::ranges::none_of(fields, has_tile_groups) && !std::ranges::all_of(fields, is_constant);
}

bool is_pointwise_bound(const Mode& mode) {
  return std::holds_alternative<AbsoluteBound>(mode) || std::holds_alternative<RangeRelativeBound>(mode) ||
         std::holds_alternative<PointwiseRelativeBound>(mode);
}

BlockEncoder::BlockEncoder(Layout layout, CodecConfig config, std::optional<Stateless> stateless)
    : layout_(std::move(layout)), config_(std::move(config)), stateless_(stateless) {
  layout_.validate();
  layout_.check_storable();
  if (layout_.size() == 0)
    throw_invalid_argument(concat("an empty block has no record, and count is ", format_indices(layout_.count)));
}

Bytes BlockEncoder::encode(const ArrayView& block, Index step, const Mode& mode, GlobalRanges global_ranges) {
  latest_fields_.clear();
  if (!layout_.is_reduced()) return encode_values(block);
  const std::vector<FieldTarget> targets = list_targets(block, mode, global_ranges);
  const auto planner = [&](size_t position, const FieldSummary& summary) {
    return plan_field(targets[position], summary);
  };
  return encode_with_targets(block, step, targets, planner);
}

Bytes BlockEncoder::encode_part(const ArrayView& block, Index step, std::span<const PlannedField> planned_fields) {
  const auto planner = [&](size_t position, const FieldSummary& summary) {
    return inherit_plan(planned_fields[position], summary);
  };
  return encode_with_targets(block, step, std::vector(planned_fields.size(), get_field_target(Downsampled{}, {})),
                             planner);
}

std::vector<PlannedField> BlockEncoder::plan_fields(const ArrayView& block, const Mode& mode,
                                                    GlobalRanges global_ranges) const {
  const std::vector<FieldTarget> targets = list_targets(block, mode, global_ranges);
  std::vector<PlannedField> planned_fields;
  dispatch_float_type(layout_.type, [&]<class T>(T) {
    FieldStatistics<T> statistics;
    for (const Layout::FieldLocation field : layout_.list_fields(block.stride)) {
      const FieldTarget& target = targets[planned_fields.size()];
      const auto source = make_field_source<T>(block, layout_, field);
      const MaskedField<T> masked_field(*source, config_.missing_rule, false, statistics);
      FieldRanges ranges;
      const FieldSummary summary = summarize_field(masked_field, statistics, target, ranges);
      planned_fields.push_back({field.index, ranges, summary, plan_field(target, summary)});
    }
  });
  return planned_fields;
}

void BlockEncoder::reset_history() {
  field_states_.clear();
  frames_since_keyframe_ = -1;
}

Index BlockEncoder::count_tasks(const Mode& mode) const {
  if (!layout_.is_reduced() || std::holds_alternative<Lossless>(mode)) return 1;
  return std::max(layout_.get_field_count(),
                  count_field_tasks(std::holds_alternative<TargetPsnr>(mode), is_pointwise_bound(mode)));
}

// Returns about how many tile groups each field has, under a PSNR target or a pointwise bound.
Index BlockEncoder::count_field_tasks(bool has_psnr, bool has_bound) const {
  const bool has_tile_groups = has_psnr || (has_bound && !prefers_speed());
  return has_tile_groups ? ceil_div(get_volume(get_block_extent(layout_.get_axes())), kTileGroupSize) : 1;
}

Bytes BlockEncoder::encode_with_targets(const ArrayView& block, Index step, const std::vector<FieldTarget>& targets,
                                        const Planner& planner) {
  if (std::ranges::all_of(targets, [](const FieldTarget& target) { return target.bound == 0; }))
    return encode_values(block);
  std::optional<Bytes> record;
  try {
    record =
        dispatch_float_type(layout_.type, [&]<class T>(T) { return encode_fields<T>(block, step, targets, planner); });
  } catch (const UnreachableTolerance&) {
    field_states_.clear();
    latest_fields_.clear();
  }
  return record ? std::move(*record) : encode_values(block);
}

std::map<Index, FieldRanges> BlockEncoder::measure_ranges(const ArrayView& block) const {
  std::map<Index, FieldRanges> ranges;
  dispatch_float_type(layout_.type, [&]<class T>(T) {
    FieldStatistics<T> statistics;
    statistics.needs_means = false;
    for (const Layout::FieldLocation field : layout_.list_fields(block.stride)) {
      const auto source = make_field_source<T>(block, layout_, field);
      const MaskedField<T> masked_field(*source, config_.missing_rule, false, statistics);
      ranges[field.index] = get_field_ranges(statistics, config_.missing_rule);
    }
  });
  return ranges;
}

// Returns one target for each field, in the order of Layout::list_fields.
std::vector<FieldTarget> BlockEncoder::list_targets(const ArrayView& block, const Mode& mode,
                                                    GlobalRanges global_ranges) const {
  const bool needs_ranges = needs_global_ranges(mode);
  const auto block_ranges =
      needs_ranges && global_ranges.empty() ? measure_ranges(block) : std::map<Index, FieldRanges>{};
  std::vector<FieldTarget> targets;
  for (const Layout::FieldLocation field : layout_.list_fields(block.stride)) {
    FieldRanges ranges{};
    if (!global_ranges.empty()) {
      ranges = global_ranges[field.index];
    } else if (needs_ranges) {
      ranges = block_ranges.at(field.index);
    }
    targets.push_back(get_field_target(mode, ranges));
  }
  return targets;
}

template <class T>
std::optional<Bytes> BlockEncoder::encode_fields(const ArrayView& block, Index step,
                                                 const std::vector<FieldTarget>& targets, const Planner& planner) {
  // All blocks have a keyframe at the same steps, so corruption never propagates past the next of those.
  const int interval = config_.keyframe_interval;
  const int frames_since_keyframe = step % interval == 0 ? 0 : (frames_since_keyframe_ + 1) % interval;
  frames_since_keyframe_ = -1;  // If this step throws, the next is a keyframe.

  const auto fields = layout_.list_fields(block.stride);
  field_states_.resize(fields.size());
  latest_fields_.resize(fields.size());
  RecordContents contents{step, frames_since_keyframe == 0};
  std::vector<RecordContents> field_contents(fields.size(), contents);
  const FieldTarget& first_target = targets.front();
  const Index field_task_count =
      count_field_tasks(first_target.psnr.has_value(), first_target.bound || first_target.relative_bound);
  run_outer_tasks(fields.size(), block.device ? kSequential : field_task_count, [&](Index position) {
    const auto source = make_field_source<T>(block, layout_, fields[position]);
    latest_fields_[position].index = fields[position].index;
    encode_field(*source, position, targets[position], planner, field_contents[position]);
    FieldState& state = field_states_[position];
    if (interval == 1) state = {.encoder = {}, .mask_coders = {}, .expect_mask = state.expect_mask, .solid_value = {}};
  });
  std::vector<FieldCoding> codings;
  for (size_t position = 0; position < fields.size(); ++position) {
    codings.push_back(latest_fields_[position].plan.get_coding());
    append_sections(std::move(field_contents[position].sections), contents.sections);
  }
  const auto count_fields = [&](FieldMode mode) { return std::ranges::count(codings, mode, &FieldCoding::mode); };
  if (count_fields(FieldMode::lossless) == std::ssize(fields)) return std::nullopt;

  write_codings(codings, contents.sections[SectionTag::modes]);
  has_uncoded_values_ = config_.exact || count_fields(FieldMode::lossless);
  frames_since_keyframe_ = uses_history(contents.sections) ? frames_since_keyframe : 0;
  Bytes record = assemble_record(std::move(contents.sections));
  const bool exceeds_raw_size = std::ssize(record) >= layout_.size() * layout_.type.size;
  if (exceeds_raw_size && !count_fields(FieldMode::coarse)) return std::nullopt;
  return record;
}

template <class T>
void BlockEncoder::encode_field(const FieldSource<T>& original, size_t position, const FieldTarget& target,
                                const Planner& planner, RecordContents& contents) {
  FieldState& state = field_states_[position];
  PlannedField& planned = latest_fields_[position];
  const Index field_index = planned.index;
  thread_local FieldStatistics<T> statistics;  // Reuses its buffers across calls.
  statistics.needs_means = !target.psnr && !target.bound && !target.relative_bound;
  const bool expect_mask = stateless_ ? stateless_->expect_mask : state.expect_mask;
  const MaskedField<T> masked_field(original, config_.missing_rule, expect_mask, statistics);
  const FieldSource<T>& field = masked_field.get_field();
  planned.summary = summarize_field(masked_field, statistics, target, planned.ranges);
  planned.plan = planner(position, planned.summary);
  const FieldPlan& plan = planned.plan;
  if (plan.mode == FieldMode::quality && masked_field.markers.empty()) {
    if (contents.is_keyframe)
      state.solid_value = find_solid_value(field, masked_field.inlier_filter, kMinSolidJump * plan.quality.tolerance);
    if (state.solid_value) mask_solids(field, original, masked_field.inlier_filter, T(*state.solid_value), statistics);
  }

  // A lossless field has an empty header and no masks.
  FieldMetadata metadata{{.field_index = field_index}};
  if (plan.mode != FieldMode::lossless) {
    const double fill_value = masked_field.markers.empty() ? NAN : masked_field.markers[0];
    metadata = make_field_metadata(field_index, fill_value, field.axes, statistics);
    remove_redundant_regions(plan.mode, metadata);
  }
  const FieldHeader& header = metadata.header;
  SectionWriters& sections = contents.sections;
  state.expect_mask = header.has_mask || header.constant_region_count;
  header.write(layout_.type, sections[SectionTag::field_headers]);
  if (contents.is_keyframe) state.mask_coders = {};
  state.mask_coders.write(metadata, plan.mode, statistics.masked_runs, layout_.type,
                          sections[SectionTag::masked_values], sections[SectionTag::constant_regions]);

  if (!has_codec_data(plan.mode, header)) {
    state.encoder.reset();
    return;
  }
  if (!state.encoder || state.mode != plan.mode) {
    state.encoder = make_field_encoder(plan.mode, config_, stateless_.has_value());
    state.mode = plan.mode;
  }
  const FieldEncoderInput<T> input{.original = original,
                                   .field = field,
                                   .inlier_filter = masked_field.inlier_filter,
                                   .metadata = metadata,
                                   .cell_means = statistics.means,
                                   .mask_coders = state.mask_coders,
                                   .layout = layout_,
                                   .plan = plan,
                                   .step = contents.step,
                                   .is_keyframe = contents.is_keyframe};
  const double sketch_rmse = state.encoder->encode(input, sections);
  if (header.range.has_width() && !has_measured_error(plan.mode))
    write_error_sketch(field, header, contents.step, sketch_rmse, sections[SectionTag::error_sketch]);
}

// Also sets `ranges`.
template <class T>
FieldSummary BlockEncoder::summarize_field(const MaskedField<T>& masked_field, const FieldStatistics<T>& statistics,
                                           const FieldTarget& target, FieldRanges& ranges) const {
  const FieldSource<T>& field = masked_field.get_field();
  const MissingRule& rule = config_.missing_rule;
  const auto is_cut = [](const Axis& axis) { return axis.block.size() < axis.length; };
  const bool is_partial = !stateless_ && std::ranges::any_of(field.axes, is_cut);
  ranges = get_field_ranges(statistics, rule);
  if (needs_central_range(target, ranges.valid, is_partial))
    ranges.central = estimate_central_range(field, rule.get_filter<T>(), ranges.valid);
  const bool protects_whole_numbers = target.psnr && target.psnr->is_default && statistics.range.has_width();
  return {layout_.type,
          statistics.range,
          masked_field.markers.size(),
          count_valid_values(field, statistics, rule),
          prefers_speed(),
          is_partial,
          ranges.central,
          protects_whole_numbers && has_only_whole_numbers(field, masked_field.inlier_filter, kIntegerModeLimit),
          device::has_backend(field.device)};
}

bool BlockEncoder::prefers_speed() const {
  if (config_.effort != Effort::automatic) return config_.effort == Effort::fast;
  return get_volume(get_block_extent(layout_.get_axes())) > kMaxBestEffortBlockSize;
}

// Stores the whole block losslessly, in one section.
Bytes BlockEncoder::encode_values(const ArrayView& block) {
  frames_since_keyframe_ = -1;
  has_uncoded_values_ = true;
  Bytes host_buffer;
  const ArrayView values = block.device ? copy_to_host(block, layout_.count, layout_.type.size, host_buffer) : block;
  RecordWriter record = begin_record(0);
  shuffle_bytes(values, layout_.count, layout_.type.size,
                record.allocate_section(SectionTag::values, layout_.size() * layout_.type.size));
  return record.finish();
}

// Returns whether the record with `sections` counts as predicted from earlier ones. Only with `exact` can a record
// between the regular keyframes be independent.
bool BlockEncoder::uses_history(SectionWriters& sections) const {
  const auto field_uses_history = [](const FieldState& state) {
    return state.encoder && state.encoder->uses_history();
  };
  return !config_.exact || std::ranges::any_of(field_states_, field_uses_history) ||
         !sections[SectionTag::masked_values].bytes.empty() || !sections[SectionTag::constant_regions].bytes.empty();
}

RecordWriter BlockEncoder::begin_record(int frames_since_keyframe) const {
  RecordWriter record(layout_, frames_since_keyframe);
  // The ADIOS2 operator cannot write attributes, so its records declare the fill value.
  if (const double fill_value = config_.missing_rule.get_fill_value(); stateless_ && !std::isnan(fill_value))
    std::memcpy(record.allocate_section(SectionTag::fill_value, sizeof fill_value), &fill_value, sizeof fill_value);
  return record;
}

Bytes BlockEncoder::assemble_record(SectionWriters sections) const {
  RecordWriter record = begin_record(frames_since_keyframe_);
  const auto move_section = [&](SectionTag tag) {
    if (const Bytes bytes = std::move(sections[tag].bytes); !bytes.empty()) record.write_section(tag, bytes);
  };
  // These two are similar in all blocks, so they come first, where a bundle compresses them together.
  move_section(SectionTag::field_headers);
  move_section(SectionTag::error_sketch);
  for (const auto& [tag, section] : sections) move_section(tag);
  return record.finish();
}

}  // namespace insitu
