// The side information that a record stores about a field, in every FieldMode, and the coders of its masks.
#pragma once

#include "codec/masks/boundary_residuals.hpp"
#include "codec/masks/constant_regions.hpp"
#include "codec/masks/tiled_mask.hpp"
#include "format/field_coding.hpp"
#include "format/field_header.hpp"

namespace insitu {

struct FieldMetadata {
  FieldHeader header;
  MaskedValues masked_values = {};
  std::vector<ConstantRegion> constant_regions = {};
  BoundaryResiduals boundary_residuals = {};

  // Returns the constant region that contains the block's cell (i, j, k), or null.
  const ConstantRegion* find_constant_region(Index i, Index j, Index k) const {
    for (const ConstantRegion& region : constant_regions) {
      if (region.cells(i, j, k)) return &region;
    }
    return nullptr;
  }

  // Writes the constant regions and masked values into `values`, which holds `box` of the block with `axes`. Any
  // other point that equals the fill value moves up by one unit in the last place.
  template <class T>
  void restore_exact_values(View<T> values, const Axes& axes, const Box& box) const;
};

// Returns the metadata of the field with `statistics`, and moves the mask out of them. `fill_value` is the marker
// inside the range of the inliers, or NaN.
template <class T>
FieldMetadata make_field_metadata(Index field_index, double fill_value, const Axes& axes,
                                  FieldStatistics<T>& statistics);

// The adaptive coders of one field's masks. Each is reset at any step that lacks its mask.
class MaskCoders {
 public:
  BoundaryResidualCoder boundary_residual_coder;

  // Appends the mask of `metadata` and its `masked_runs` to `masked_values_out`, and its constant regions to
  // `constant_regions_out`. Values are written as `type`. `mode` is the field's.
  void write(const FieldMetadata& metadata, FieldMode mode, const MaskedRuns& masked_runs, ScalarType type,
             ByteWriter& masked_values_out, ByteWriter& constant_regions_out);
  // Reads what write wrote for the field with `header`, in a block with `axes`.
  // If `mode` has tile groups, it leaves the masked values to them.
  FieldMetadata read(const FieldHeader& header, FieldMode mode, const Axes& axes, ScalarType type,
                     ByteReader& masked_values_in, ByteReader& constant_regions_in);

 private:
  void match_header(const FieldHeader& header, FieldMode mode);

  std::optional<BitmaskCoder> mask_coder_;
  TiledMaskEncoder tiled_mask_encoder_;
  std::vector<BitmaskCoder> region_coders_;
};

}  // namespace insitu
