// The predictive codec: multilevel interpolation with a closed prediction loop, for a series of full-resolution
// fields. No inlier's error exceeds the quantiser's bound.
#pragma once

#include "codec/predictive/multilevel_interpolation.hpp"
#include "codec/predictive/quantiser.hpp"
#include "format/field_header.hpp"
#include "kernels/field_source.hpp"

namespace insitu {

class PredictiveCodec {
 public:
  // Appends `field`, which has `header`, to `out`. Unless `is_keyframe`, it is predicted from the previous steps, if
  // the step of `quantiser` is close enough to theirs.
  template <class T>
  void encode(const FieldSource<T>& field, const FieldHeader& header, Quantiser quantiser, bool is_keyframe,
              ByteWriter& out);

  // Throws CorruptRecordError if `in` is too short for a field of `extent`. Call it before allocating the field.
  static void check_section_size(const ByteReader& in, const Extent& extent);
  // Decodes one field in `range` from `in` into `values`. Masked points get arbitrary values in `range`. If values.data
  // is null, it only updates the history.
  template <class T>
  void decode(ByteReader& in, Range range, View<T> values);

 private:
  using AxisOrder = std::array<int, 3>;
  struct Tile {
    Box box;  // With its axes in coding order.
    std::vector<PackedResidual> history;
  };

  void reset(const Extent& extent, const AxisOrder& axis_order);
  bool can_predict(double step) const;
  // Returns the previous quantiser step divided by `step`, or 0 at a keyframe.
  float begin_frame(double step, bool is_keyframe);

  AxisOrder axis_order_{};
  double step_ = 0;
  std::vector<Tile> tiles_;
  std::optional<PairModel> pair_model_;  // Created by the first keyframe.
  ResidualPredictors predictors_;
};

}  // namespace insitu
