// Rate control: derives each field's error target from the user's Mode, then its FieldMode and quantiser steps.
#pragma once

#include <cmath>

#include "codec/mode.hpp"
#include "codec/quality/quality_target.hpp"
#include "core/layout.hpp"
#include "format/field_coding.hpp"

namespace insitu {

constexpr Range kEmptyRange{INFINITY, -INFINITY};

// The ranges of one field. Each has low > high if there is no such value.
struct FieldRanges {
  Range valid = kEmptyRange;
  Range inlier = kEmptyRange;   // The valid values without outliers.
  Range central = kEmptyRange;  // Contains the 5th and 95th percentiles. Set only if needs_central_range.
};

// The quality that one field must have at one step.
struct FieldTarget {
  std::optional<double> bound;                 // Absolute. 0 requests exact values.
  double preferred_bound = bound.value_or(0);  // At most `bound`. Used if the values' precision allows it.
  std::optional<TargetPsnr> psnr = {};         // If it is set, there is no bound.
  FieldRanges reference = {};  // The global ranges, which `psnr` refers to where they exceed a partial block's.
  std::optional<double> relative_bound = {};  // A fraction of each value. If it is set, there is no other target.
};

// What one pass over a field of a block has found.
struct FieldSummary {
  ScalarType type;
  Range range;          // Of the inliers.
  size_t marker_count;  // Of the missing-value markers within `range`.
  Index valid_count;
  bool prefers_speed;
  bool is_partial;  // The block is known to be only a part of the field.
  // Set only under the default quality.
  Range central_range;
  bool has_only_whole_numbers;
  bool is_on_device = false;  // The quality codec can run where the field is.
};

// What FieldMode::logarithmic must achieve. The limits leave room for rounding to the field's type.
struct RelativeTarget {
  double fraction;
  std::optional<double> max_error = {};  // An absolute bound that holds as well.
  double floor = 0;                      // Magnitudes below it are coded as this one.
};

// How one field is encoded at one step.
struct FieldPlan {
  FieldMode mode;
  FieldTarget target;
  double quantiser_bound = 0;    // The bound that FieldMode::bounded or FieldMode::constant keeps.
  QualityTarget quality = {};    // In the modes that store a measured error.
  RelativeTarget relative = {};  // In FieldMode::logarithmic.

  FieldCoding get_coding() const;
};

// Returns the target of a field in `mode`. `global_ranges` are the step's if needs_global_ranges(mode).
// Otherwise they are the previous step's, or empty.
FieldTarget get_field_target(const Mode& mode, const FieldRanges& global_ranges);

// Returns whether plan_field needs the central range of a field with `target` and `valid_range`.
bool needs_central_range(const FieldTarget& target, Range valid_range, bool is_partial);

// Selects the FieldMode that meets `target` for `field`.
FieldPlan plan_field(const FieldTarget& target, const FieldSummary& field);

// Returns the RMSE that the error sketch of a field with an error bound should resolve. `range` is that of its inliers.
double get_bounded_sketch_rmse(const FieldPlan& plan, Range range);

// Returns the number of `axes` with a scale above 1.
int count_downsampled_axes(const Axes& axes);

// The quantiser steps of a downsampled field. All are proportional to a running estimate of the downsampling RMSE,
// since precision far below that error does not improve the reconstruction.
class CoarseRateControl {
 public:
  // Adds this step's `measured_rmse` to the running estimate, and returns it. If the block was too small to measure,
  // a fixed fraction of `range` is used and returned instead.
  double update_rmse(std::optional<double> measured_rmse, Range range);

  // Returns the step of the coarse grid of a block with `axes` and `filter`.
  double get_coarse_step(const Axes& axes, Filter filter) const;
  double get_sample_step() const;
  double get_boundary_residual_step() const;

 private:
  double running_rmse_ = 0;
};

}  // namespace insitu
