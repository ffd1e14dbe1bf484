#include "codec/masks/field_metadata.hpp"

#include <cmath>

#include "core/simd.hpp"

namespace insitu {
namespace {

// Returns the mean of the inliers, normalised to [0, 1] across their range. The lane count is fixed, so every
// instruction set sums in the same order.
template <class T>
float compute_normalised_mean(const FieldStatistics<T>& statistics, const Axes& axes) {
  constexpr Index kLaneCount = 8;
  if (statistics.means.empty())
    return std::clamp((statistics.mean - statistics.range.low) / statistics.range.get_width(), 0.0, 1.0);
  const Index row_length = get_coarse_extent(axes, Filter::mean)[2];
  const T* means = statistics.means.data();
  std::array<double, kLaneCount> sums{};
  std::array<double, kLaneCount> point_counts{};
  for_each_inlier_count_row(statistics.mask, axes, Filter::mean, [&](const float* counts) {
    run_vectorised([&, low = statistics.range.low](auto) INSITU_LAMBDA {
      // Local copies stay in registers.
      auto local_sums = sums;
      auto local_point_counts = point_counts;
      const auto add_cell = [&](Index cell, Index lane) INSITU_LAMBDA {
        const double offset = means[cell] - low;
        local_sums[lane] += (offset == offset ? offset : 0) * counts[cell];
        local_point_counts[lane] += counts[cell];
      };
      Index cell = 0;
      for (; cell + kLaneCount <= row_length; cell += kLaneCount) {
#pragma GCC unroll 1
        for (Index lane = 0; lane < kLaneCount; ++lane) add_cell(cell + lane, lane);
      }
      for (Index lane = 0; cell + lane < row_length; ++lane) add_cell(cell + lane, lane);
      sums = local_sums;
      point_counts = local_point_counts;
    });
    means += row_length;
  });
  for (Index lane = 1; lane < kLaneCount; ++lane) {
    sums[0] += sums[lane];
    point_counts[0] += point_counts[lane];
  }
  return std::clamp(sums[0] / point_counts[0] / statistics.range.get_width(), 0.0, 1.0);
}

}  // namespace

template <class T>
FieldMetadata make_field_metadata(Index field_index, double fill_value, const Axes& axes,
                                  FieldStatistics<T>& statistics) {
  FieldMetadata metadata{{field_index, statistics.range, fill_value}};
  if (statistics.range.has_width()) {
    metadata.header.mean = compute_normalised_mean(statistics, axes);
    metadata.constant_regions = find_constant_regions(statistics, get_coarse_extent(axes, Filter::mean));
  }
  metadata.masked_values.mask = std::move(statistics.mask);
  metadata.header.has_mask = bool(metadata.masked_values.mask);
  metadata.header.constant_region_count = metadata.constant_regions.size();
  return metadata;
}

template <class T>
void FieldMetadata::restore_exact_values(View<T> values, const Axes& axes, const Box& box) const {
  fill_constant_regions(constant_regions, axes, values, box);
  if (!std::isnan(header.fill_value)) {
    for_each_index(make_box(values.extent), [&](Index i, Index j, Index k) {
      T& value = values(i, j, k);
      if (value == header.fill_value) value = std::nextafter(value, T(header.range.high));
    });
  }
  masked_values.restore_values(values, box);
}

// Creates the coders of the masks that `header` declares, and drops the others.
void MaskCoders::match_header(const FieldHeader& header, FieldMode mode) {
  if (!header.has_mask || !has_tile_groups(mode)) tiled_mask_encoder_ = {};
  if (!header.has_mask || has_tile_groups(mode)) {
    mask_coder_.reset();
    boundary_residual_coder = {};
  } else if (!mask_coder_) {
    mask_coder_.emplace();
  }
  region_coders_.resize(header.constant_region_count);
}

void MaskCoders::write(const FieldMetadata& metadata, FieldMode mode, const MaskedRuns& masked_runs, ScalarType type,
                       ByteWriter& masked_values_out, ByteWriter& constant_regions_out) {
  match_header(metadata.header, mode);
  const Bitmask& mask = metadata.masked_values.mask;
  if (mask_coder_) {
    MaskedValues::write(mask, masked_runs, type.size, *mask_coder_, masked_values_out);
  } else if (metadata.header.has_mask) {
    tiled_mask_encoder_.encode_masked_values(mask, masked_runs, type.size, masked_values_out);
  }
  for (size_t index = 0; index < region_coders_.size(); ++index) {
    const ConstantRegion& region = metadata.constant_regions[index];
    write_value(region.value, type, constant_regions_out);
    region_coders_[index].encode(region.cells, constant_regions_out);
  }
}

FieldMetadata MaskCoders::read(const FieldHeader& header, FieldMode mode, const Axes& axes, ScalarType type,
                               ByteReader& masked_values_in, ByteReader& constant_regions_in) {
  match_header(header, mode);
  FieldMetadata metadata{header};
  if (mask_coder_)
    metadata.masked_values = MaskedValues::read(masked_values_in, get_block_extent(axes), type.size, *mask_coder_);
  for (BitmaskCoder& coder : region_coders_) {
    const double value = read_finite_value("constant region value", type, constant_regions_in);
    Bitmask cells = coder.decode(constant_regions_in, get_coarse_extent(axes, Filter::mean));
    metadata.constant_regions.push_back({value, std::move(cells)});
  }
  return metadata;
}

template FieldMetadata make_field_metadata(Index, double, const Axes&, FieldStatistics<float>&);
template FieldMetadata make_field_metadata(Index, double, const Axes&, FieldStatistics<double>&);
template void FieldMetadata::restore_exact_values(View<float>, const Axes&, const Box&) const;
template void FieldMetadata::restore_exact_values(View<double>, const Axes&, const Box&) const;

}  // namespace insitu
