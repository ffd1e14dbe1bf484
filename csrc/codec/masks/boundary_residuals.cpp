#include "codec/masks/boundary_residuals.hpp"

#include <cmath>

#include "codec/masks/masked_values.hpp"

namespace insitu {
namespace {

// Averaged over all of the block's cells. A mask with more boundary points is scattered, and gets no residuals.
constexpr Index kMaxPointsPerCell = 4;
constexpr double kRoundingOffset = 0.35;  // Below 0.5, which widens the dead zone.
constexpr double kMaxQuantiserStep = 0x1p970;

}  // namespace

BoundaryResiduals::BoundaryResiduals(const Bitmask& mask, const Axes& axes) {
  const Extent extent = get_coarse_extent(axes, Filter::mean);
  const Extent first_cell = get_first_cell(axes, Filter::mean);
  const float full_cell_size = axes[0].scale * axes[1].scale * axes[2].scale;
  Index row = 0;
  Index point_count = 0;
  for_each_inlier_count_row(mask, axes, Filter::mean, [&](const float* counts) {
    for (Index k = 0; k < extent[2]; ++k) {
      if (counts[k] < 2 || counts[k] == full_cell_size) continue;
      const Extent cell{row / extent[1], row % extent[1], k};
      Index cell_size = 1;
      for (int axis = 0; axis < 3; ++axis)
        cell_size *= axes[axis].get_support(first_cell[axis] + cell[axis], Filter::mean).size();
      const Box points_in_block = get_partial_cell_box(axes, Filter::mean, first_cell, cell[0], cell[1], k);
      if (counts[k] == cell_size || get_volume(get_extent(points_in_block)) < cell_size) continue;
      cells.push_back(row * extent[2] + k);
      cell_offsets.push_back(point_count);
      point_count += Index(counts[k]);
    }
    ++row;
  });
  if (point_count > kMaxPointsPerCell * get_volume(extent)) {
    *this = {};
    return;
  }
  residuals.resize(point_count);
}

const double* BoundaryResiduals::find_residuals(Index cell) const {
  const auto entry = std::ranges::lower_bound(cells, cell);
  return entry == cells.end() || *entry != cell ? nullptr : &residuals[cell_offsets[entry - cells.begin()]];
}

void BoundaryResidualCoder::reset_if_cells_changed(BoundaryResiduals current) {
  const bool is_unchanged = current.cells == decoded_.cells && current.cell_offsets == decoded_.cell_offsets &&
                            current.residuals.size() == was_nonzero_.size();
  if (is_unchanged) return;
  decoded_ = std::move(current);
  was_nonzero_.assign(decoded_.residuals.size(), false);
}

// Codes each point's quantisation index as a nonzero flag, a sign and a unary magnitude. Encoder and decoder share it:
// code_flag(probability, flag) returns the coded flag, and get_index(point) returns the encoder's index.
template <class CodeFlag, class GetIndex>
void BoundaryResidualCoder::code_indices(double quantiser_step, CodeFlag code_flag, GetIndex get_index) {
  int previous = 0;
  int second_previous = 0;
  for (size_t point = 0; point < was_nonzero_.size(); ++point) {
    const int input_index = get_index(point);
    const int nonzero_context = 4 * std::min(std::abs(previous), 2) + 2 * (second_previous != 0) + was_nonzero_[point];
    const bool is_nonzero = nonzero_models_[nonzero_context].code_flag(code_flag, input_index != 0);
    was_nonzero_[point] = is_nonzero;
    int index = 0;
    if (is_nonzero) {
      const bool is_negative = sign_models_[(previous > 0) + 2 * (previous < 0)].code_flag(code_flag, input_index < 0);
      int magnitude = 1;
      for (; magnitude < kMaxIndex; ++magnitude) {
        AdaptiveBitModel& model = magnitude_models_[std::min(magnitude, kMagnitudeContextCount) - 1];
        if (!model.code_flag(code_flag, std::abs(input_index) > magnitude)) break;
      }
      index = is_negative ? -magnitude : magnitude;
    }
    decoded_.residuals[point] += index * quantiser_step;
    second_previous = previous;
    previous = index;
  }
}

template <class T>
Bytes BoundaryResidualCoder::encode(const FieldSource<T>& field, const Bitmask& mask, const T* cell_means,
                                    double quantiser_step, size_t max_bytes) {
  if (is_disabled_) return {};
  reset_if_cells_changed(BoundaryResiduals(mask, field.axes));
  const Extent extent = get_coarse_extent(field.axes, Filter::mean);
  const Extent first_cell = get_first_cell(field.axes, Filter::mean);
  std::vector<Index> point_offsets;
  std::vector<T> point_cell_means;
  for (const Index cell : decoded_.cells) {
    const Index row = cell / extent[2];
    const Box cell_box =
        get_partial_cell_box(field.axes, Filter::mean, first_cell, row / extent[1], row % extent[1], cell % extent[2]);
    for_each_index(cell_box, [&](Index i, Index j, Index k) {
      if (mask(i, j, k)) return;
      point_offsets.push_back(&field.view(i, j, k) - field.view.data);
      point_cell_means.push_back(cell_means[cell]);
    });
  }
  is_disabled_ = point_offsets.empty() || !(quantiser_step > 0);
  if (is_disabled_) return {};

  const std::vector<T> values = field.gather_lines(point_offsets, 1, 0);
  // A point has at most kMaxIndex + 2 flags of at most 16 bits each.
  const auto words = std::make_unique_for_overwrite<std::uint32_t[]>(values.size() * (kMaxIndex + 2) / 2 + 8);
  RangeEncoder range_encoder(words.get());
  const auto encode_flag = [&](std::uint32_t false_probability, bool flag) {
    range_encoder.encode_flag(flag, false_probability);
    return flag;
  };
  const auto quantise_point = [&](size_t point) {
    const double change =
        (double(values[point]) - point_cell_means[point] - decoded_.residuals[point]) / quantiser_step;
    is_disabled_ |= std::abs(change) > kMaxIndex;
    return is_disabled_ ? 0 : int(std::copysign(std::abs(change) + kRoundingOffset, change));
  };
  code_indices(quantiser_step, encode_flag, quantise_point);

  ByteWriter out;
  out.write_fixed(quantiser_step);
  out.write_bytes(range_encoder.finish());
  is_disabled_ |= out.bytes.size() > max_bytes;
  return is_disabled_ ? Bytes{} : out.bytes;
}

const BoundaryResiduals& BoundaryResidualCoder::decode(ByteSpan payload, const Bitmask& mask, const Axes& axes) {
  ByteReader in{payload};
  const double quantiser_step = in.read_fixed<double>();
  if (!mask) throw CorruptRecordError("a field has boundary residuals, but no mask");
  if (!(0 < quantiser_step && quantiser_step < kMaxQuantiserStep))
    throw CorruptRecordError(concat("quantiser step ", quantiser_step, " of boundary residuals is invalid"));
  reset_if_cells_changed(BoundaryResiduals(mask, axes));
  RangeDecoder range_decoder(in.remaining);
  const auto decode_flag = [&](std::uint32_t false_probability, bool) {
    return range_decoder.decode_flag(false_probability);
  };
  code_indices(quantiser_step, decode_flag, [](size_t) { return 0; });
  return decoded_;
}

template Bytes BoundaryResidualCoder::encode(const FieldSource<float>&, const Bitmask&, const float*, double, size_t);
template Bytes BoundaryResidualCoder::encode(const FieldSource<double>&, const Bitmask&, const double*, double, size_t);

}  // namespace insitu
