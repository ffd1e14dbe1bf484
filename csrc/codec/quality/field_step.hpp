// What the CPU's and the GPU's encoders both do for a whole field at one step, before and after its tile groups.
#pragma once

#include <optional>
#include <span>

#include "codec/quality/error/error_rules.hpp"
#include "codec/quality/quality_target.hpp"
#include "core/byte_stream.hpp"

namespace insitu {

// Returns the geometry of the tile group `box` of `block`, which lies in a global grid of `global_extent`.
TileGeometry get_tile_geometry(const Box& box, const Box& block, const Extent& global_extent);

struct FieldStep {
  // Sets up a step within `range`. Without the `previous` step's normalisation, or if that does not suit, it resets.
  FieldStep(Range range, const QualityTarget& target, std::optional<Normalization> previous);

  // Appends the field, with its tile groups' `payloads`, to `out`.
  void write(std::span<const Bytes> payloads, ByteWriter& out) const;

  bool resets;
  Normalization normalization;
  double tolerance;  // In normalised units. It is 0 if float32 arithmetic cannot meet the target.
  OutputSettings output;
};

// The error of an encoded step in the signal's units, over the points that the signal counts.
struct QualityReport {
  double error_norm;           // the root of the sum of squared errors
  double value_norm;           // the same of the true values
  double gradient_error_norm;  // the same of the differences between neighbours, from a sample of rows
  double gradient_norm;
};

// Adds up the errors of a field's tile groups.
class ErrorTotals {
 public:
  explicit ErrorTotals(Normalization normalization) : normalization_(normalization) {}

  void add(const TileError& error, const GradientSums& gradients);
  // In normalised units.
  double get_squared_error() const { return squared_error_; }
  QualityReport get_report() const;

 private:
  // The sum of squared values is in this unit, in which it cannot overflow.
  double get_value_unit() const { return std::max(std::abs(normalization_.offset), normalization_.unit); }

  Normalization normalization_;
  double squared_error_ = 0;
  double squared_values_ = 0;
  GradientSums gradients_;
};

}  // namespace insitu
