// The error sketch: a count sketch of the original field, from which a reader estimates the error of any
// reconstruction. It has far too few sums to train on.
#pragma once

#include "format/field_header.hpp"
#include "kernels/field_source.hpp"

namespace insitu {

// Appends the sketch of `field`, which has `header`, at `step` to `out`. Errors far below `rmse` are not resolved.
template <class T>
void write_error_sketch(const FieldSource<T>& field, const FieldHeader& header, Index step, double rmse,
                        ByteWriter& out);

// All energies are in units of the field's squared range.
struct ErrorEstimate {
  std::vector<double> squared_errors;  // Independent estimates, whose sum estimates that of all `point_count` points.
  Index point_count;
  double true_gradient_energy;
  double reconstructed_gradient_energy;
};

class ErrorSketch {
 public:
  FieldHeader header;
  double downsampling_rmse;  // The writer's estimate, for a field without an error bound.
  std::vector<Box> tiles;    // In block coordinates.

  // Returns the sketch of each varying field of `record`.
  static std::vector<ErrorSketch> read_all(const Record& record);

  // Compares the sketch with `reconstructed_tiles`, which holds the values of each of `tiles`.
  template <class T>
  ErrorEstimate estimate_error(std::span<const View<const T>> reconstructed_tiles) const;

 private:
  static ErrorSketch read(const FieldHeader& header, const Axes& axes, Index step, ByteReader& in);

  std::uint64_t seed_;
  std::vector<double> sums_;
  double gradient_energy_;
};

}  // namespace insitu
