// Encodes one field of a block, step after step, to a tolerance on its RMS error or on each value's error.
#pragma once

#include "codec/quality/control/tile_encoder.hpp"
#include "codec/quality/field_step.hpp"
#include "codec/quality/quality_state.hpp"

namespace insitu {

class QualityEncoder {
 public:
  // `block` is the field's box in a global grid of `global_extent`.
  QualityEncoder(const Box& block, const Extent& global_extent) : block_(block), global_extent_(global_extent) {}

  // Whether float32 arithmetic can meet `target` for a signal within `range`, which must vary.
  static bool can_encode(Range range, const QualityTarget& target);

  // Appends one step to `output`, which the reader must get as a whole. `step` seeds the sample of rows whose errors
  // go to `sink`, in normalised units. It runs on as many threads as ThreadLimit allows, with the same result.
  QualityReport encode(const Signal& signal, Range range, const QualityTarget& target, Index step, bool is_keyframe,
                       ByteWriter& output, const ErrorRowSink& sink = {});

 private:
  TileGeometry get_geometry(size_t group) const;
  // Returns the tile groups in the order of their expected errors, and sets the request's typical step.
  std::vector<size_t> sort_by_error(TileRequest& request, double budget, bool has_new_unit);

  Box block_;
  Extent global_extent_;
  QualityState state_;
  std::vector<TilePolicy> policies_;
};

}  // namespace insitu
