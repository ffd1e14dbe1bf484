// Encodes one block, step after step, into records.
#pragma once

#include <functional>
#include <span>

#include "codec/field_codec.hpp"
#include "codec/masks/valid_values.hpp"

namespace insitu {

// Under Effort::automatic, a block with more points in each field is encoded with Effort::fast.
constexpr Index kMaxBestEffortBlockSize = 1 << 22;

// One field of a block at one step, and how it is encoded.
struct PlannedField {
  Index index;  // Among the variable's fields.
  FieldRanges ranges;
  FieldSummary summary;
  FieldPlan plan;
};

// Returns whether some of `fields` need a codec without tile groups, and all others are constant.
bool lacks_tile_groups(std::span<const PlannedField> fields);
// Returns whether `mode` limits the error of each value to a bound above 0.
bool is_pointwise_bound(const Mode& mode);

// Holds all of a block's encoding state. A copy continues independently from the same history.
class BlockEncoder {
 public:
  // Passed to an encoder that will encode only one step.
  struct Stateless {
    bool expect_mask;  // Whether the block had masked values or constant regions at its previous step.
  };

  // The ranges of each field over all blocks, by field index. It is empty if they are unknown.
  using GlobalRanges = std::span<const FieldRanges>;

  // Throws std::invalid_argument if `layout` is invalid, empty or too large to store.
  BlockEncoder(Layout layout, CodecConfig config, std::optional<Stateless> stateless = {});

  // Returns the record of `block`, which has the layout's type and count, at the variable's step `step`. Every record
  // must reach the decoder, in order. `mode` is the configuration's, unless this step overrides it. It cannot be
  // TargetRatio. `global_ranges` are as in get_field_target. Without them, the block's own ranges are used.
  Bytes encode(const ArrayView& block, Index step, const Mode& mode, GlobalRanges global_ranges = {});

  // Returns what `encode` would do with each field of `block`. The layout must be downsampled.
  std::vector<PlannedField> plan_fields(const ArrayView& block, const Mode& mode, GlobalRanges global_ranges) const;
  // Like `encode`, for a part of a larger block whose `planned_fields` satisfy lacks_tile_groups.
  Bytes encode_part(const ArrayView& block, Index step, std::span<const PlannedField> planned_fields);
  // Frees the history, so that the next record is a keyframe.
  void reset_history();

  // Returns the ranges of each field of `block`, by field index. The layout must be downsampled.
  std::map<Index, FieldRanges> measure_ranges(const ArrayView& block) const;

  // Returns the fields of the last block. There are none if it was requested losslessly.
  const std::vector<PlannedField>& get_latest_fields() const { return latest_fields_; }
  // Returns whether the last record holds uncoded values, which a general-purpose compressor can shrink.
  bool has_uncoded_values() const { return has_uncoded_values_; }
  // Returns whether the last record holds the whole block losslessly, in one section.
  bool has_values_section() const { return frames_since_keyframe_ < 0; }
  // Returns whether the last step had masked values or constant regions.
  bool expects_mask() const { return std::ranges::any_of(field_states_, &FieldState::expect_mask); }
  // Returns about how many threads can share the encoding of one step in `mode`.
  Index count_tasks(const Mode& mode) const;
  bool prefers_speed() const;
  const Layout& get_layout() const { return layout_; }
  const CodecConfig& get_config() const { return config_; }

 private:
  // A unique_ptr that clones its encoder when it is copied.
  struct CloningPointer : std::unique_ptr<FieldEncoder> {
    CloningPointer(std::unique_ptr<FieldEncoder> encoder = nullptr) : unique_ptr(std::move(encoder)) {}
    CloningPointer(const CloningPointer& other) : unique_ptr(other ? other->clone() : nullptr) {}
    CloningPointer(CloningPointer&&) = default;
    CloningPointer& operator=(CloningPointer other) noexcept {
      swap(other);
      return *this;
    }
  };

  struct FieldState {
    FieldMode mode = FieldMode::coarse;  // Of `encoder`.
    CloningPointer encoder;              // Null if the last step had no codec data.
    MaskCoders mask_coders;
    bool expect_mask = false;
    std::optional<double> solid_value;  // Found at the last keyframe.
  };

  struct RecordContents {
    Index step;
    bool is_keyframe;
    SectionWriters sections = {};
  };

  // Returns the plan of the field at `position` in Layout::list_fields.
  using Planner = std::function<FieldPlan(size_t position, const FieldSummary& summary)>;

  std::vector<FieldTarget> list_targets(const ArrayView& block, const Mode& mode, GlobalRanges global_ranges) const;
  Bytes encode_with_targets(const ArrayView& block, Index step, const std::vector<FieldTarget>& targets,
                            const Planner& planner);
  // Returns nothing if the block should be stored by encode_values instead.
  template <class T>
  std::optional<Bytes> encode_fields(const ArrayView& block, Index step, const std::vector<FieldTarget>& targets,
                                     const Planner& planner);
  template <class T>
  void encode_field(const FieldSource<T>& original, size_t position, const FieldTarget& target, const Planner& planner,
                    RecordContents& contents);
  template <class T>
  FieldSummary summarize_field(const MaskedField<T>& masked_field, const FieldStatistics<T>& statistics,
                               const FieldTarget& target, FieldRanges& ranges) const;
  Index count_field_tasks(bool has_psnr, bool has_bound) const;
  Bytes encode_values(const ArrayView& block);
  bool uses_history(SectionWriters& sections) const;
  RecordWriter begin_record(int frames_since_keyframe) const;
  Bytes assemble_record(SectionWriters sections) const;

  Layout layout_;
  CodecConfig config_;
  std::optional<Stateless> stateless_;
  bool has_uncoded_values_ = false;
  int frames_since_keyframe_ = -1;  // Of the last record. -1 forces a keyframe.
  std::vector<FieldState> field_states_;
  std::vector<PlannedField> latest_fields_;
};

}  // namespace insitu
