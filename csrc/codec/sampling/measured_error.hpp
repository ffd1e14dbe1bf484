// The error that the quality codec measured in each of its fields, and a sketch of it. See docs/format.md.
#pragma once

#include <map>

#include "codec/quality/quality_encoder.hpp"
#include "format/record.hpp"

namespace insitu {

// A count sketch of one tile group's sampled rows. Each point is added to one sum, with a pseudo-random sign. Over the
// sums, the correlation between the sketches of two arrays estimates the correlation between the arrays.
class RowSketch {
 public:
  static constexpr Index kMaxSumCount = 512;

  // `seed` is the variable's step.
  explicit RowSketch(Index seed) : seed_(seed) {}

  // Takes the kMaxSumCount `sums` and the `squared_norm` that a GPU has computed.
  void assign(const float* sums, double squared_norm) {
    std::copy_n(sums, kMaxSumCount, sums_.begin());
    squared_norm_ = squared_norm;
  }
  // Adds `count` values from the point `first` of the tile group on, which stand for `weight` rows.
  void add_row(const Extent& first, const float* values, Index count, double weight);
  // Adds the rows of a whole tile group that the encoder samples. They must be contiguous.
  void add_tile_group(View<const float> values);
  // Folds the sums into `sum_count`, a power of two.
  std::vector<double> get_sums(Index sum_count) const;
  // Returns an estimate of the sum of squares over the whole tile group.
  double get_squared_norm() const { return squared_norm_; }

 private:
  Index seed_;
  double squared_norm_ = 0;
  std::array<float, kMaxSumCount + 64> sums_{};  // The tail wraps around to the start.
};

// Root mean squares are over the field's valid points, in its units.
struct MeasuredError {
  Index step;  // Of the variable, which seeds the sketch.
  Index valid_count;
  double error_rms;
  double value_rms;
  // Of the differences between neighbouring points, summed over the axes.
  double gradient_error_rms;
  double gradient_rms;
  std::vector<bool> is_sum_negative;  // For the RowSketch of true minus decoded values in one tile group.
  Index sketched_group = 0;           // The index of that tile group in the block.
  double sketched_share = 1;          // Its fraction of the block's squared error.

  // Returns the error at `step` that `report` gives over `valid_count` points, with no sketch.
  static MeasuredError from_report(Index step, Index valid_count, const QualityReport& report);

  // `width` is that of the field header's range, and `point_count` the block's.
  void write(double width, Index point_count, ByteWriter& out) const;
  // Returns the error of each of the record's fields that has one, by field index. It needs no earlier record.
  static std::map<Index, MeasuredError> read_all(const Record& record);
};

// Sketches each tile group of a block, and keeps one, so that a reader checks a generator at a bounded cost.
class BlockSketch {
 public:
  // `seed` is the variable's step, and `extent` the block's.
  BlockSketch(Index seed, const Extent& extent);

  // Has the signature of ErrorRowSink. Threads may add rows of different tile groups at once.
  void add_row(const Extent& first, const float* values, Index count, double weight);
  RowSketch& get_sketch(Index group) { return sketches_[group]; }
  // Draws a tile group in proportion to its squared error, and stores the signs of its `sum_count` sums in `error`.
  void store_signs(Index sum_count, MeasuredError& error) const;

 private:
  Index seed_;
  std::vector<Box> boxes_;
  std::vector<RowSketch> sketches_;
};

}  // namespace insitu
