#include "codec/quality/field_step.hpp"

#include "codec/quality/quality_state.hpp"

namespace insitu {
namespace {

constexpr double kMinRelativeTolerance = 0x1p-18;  // well above the transforms' rounding

// The tolerance in normalised units that leaves room for all rounding, or 0 if rounding would take most of it.
double normalize_tolerance(Range range, const QualityTarget& target, Normalization normalization) {
  const double magnitude = std::max({-normalization.normalize(range.low), normalization.normalize(range.high), 0.25});
  const double requested = std::min(target.tolerance, range.get_width()) / normalization.unit;
  const double tolerance = requested - target.rounding_error / normalization.unit - 0x1p-22 * magnitude;
  const bool is_resolved = requested > kMinRelativeTolerance * magnitude && tolerance > 0.5 * requested;
  // A range that is narrow for its normalisation would lose the precision of its sum.
  const bool is_normal = magnitude <= kMaxMagnitude && range.get_width() / normalization.unit > magnitude / 32;
  return is_normal && is_resolved ? tolerance : 0;
}

}  // namespace

TileGeometry get_tile_geometry(const Box& box, const Box& block, const Extent& global_extent) {
  TileGeometry geometry{box, {}};
  for (int axis = 0; axis < 3; ++axis) {
    const auto get_border = [&](Index position, Index block_end, Index grid_end) {
      position += block[axis].begin;
      return position == grid_end ? Border::grid_end : position == block_end ? Border::block : Border::tile_group;
    };
    geometry.borders[axis] = {get_border(box[axis].begin, block[axis].begin, 0),
                              get_border(box[axis].end, block[axis].end, global_extent[axis])};
  }
  return geometry;
}

FieldStep::FieldStep(Range range, const QualityTarget& target, std::optional<Normalization> previous)
    : resets(!previous || normalize_tolerance(range, target, *previous) == 0),
      normalization(resets ? Normalization::for_range(range) : *previous),
      tolerance(normalize_tolerance(range, target, normalization)),
      output(QualityState{normalization, {}, {}}.get_output_settings(
          range, target.is_pointwise ? get_step(get_step_code(0.7 * tolerance)) : 0)) {}

void FieldStep::write(std::span<const Bytes> payloads, ByteWriter& out) const {
  const bool has_corrections = output.correction_step > 0;
  out.write_fixed<std::uint8_t>(resets * kResets | has_corrections * kHasCorrections);
  if (has_corrections) out.write_varint(get_step_code(output.correction_step));
  for (const Bytes& payload : payloads.first(payloads.size() - 1)) out.write_varint(payload.size());
  for (const Bytes& payload : payloads) out.write_bytes(payload);
}

void ErrorTotals::add(const TileError& error, const GradientSums& gradients) {
  const double offset = normalization_.offset / get_value_unit();
  const double unit = normalization_.unit / get_value_unit();
  squared_error_ += error.squared_error;
  squared_values_ +=
      unit * unit * error.squared_values + 2 * offset * unit * error.value_sum + offset * offset * error.value_count;
  gradients_.squared_error += gradients.squared_error;
  gradients_.squared_values += gradients.squared_values;
}

QualityReport ErrorTotals::get_report() const {
  const double unit = normalization_.unit;
  return {std::sqrt(squared_error_) * unit, std::sqrt(std::max(squared_values_, 0.0)) * get_value_unit(),
          std::sqrt(gradients_.squared_error) * unit, std::sqrt(gradients_.squared_values) * unit};
}

}  // namespace insitu
