// The transform codec: a tiled DCT with temporal prediction, for a series of grids of one extent.
#pragma once

#include "codec/transform/tile_coder.hpp"

namespace insitu {

class TransformCodec {
 public:
  struct Options {
    int max_tile_edge;       // Unless the grid is a line or a pencil.
    bool tracks_magnitudes;  // See TileCoder.
    bool keeps_history;      // Otherwise every step is a keyframe, and tiles of one shape share a coder.
  };
  static constexpr Options kCoarseGridOptions{16, true, true};
  static constexpr Options kSampleOptions{kTileEdge, false, true};

  TransformCodec(const Extent& extent, Options options);
  // For decoding. Before it allocates, it checks that `in` has at least one byte for each tile.
  TransformCodec(const Extent& extent, Options options, const ByteReader& in);

  const Extent& get_extent() const { return extent_; }

  // Appends `values`, which lie in `range`, to `out`, with a quantiser step near `requested_step`. Unless
  // `is_keyframe`, they are predicted from the previous grids, if the step and the range are close enough to theirs.
  template <class T>
  void encode(View<const T> values, Range range, double requested_step, bool is_keyframe, ByteWriter& out);
  // Decodes one grid in `range` from `in` into `values`. If values.data is null, it only updates the history.
  void decode(ByteReader& in, Range range, View<double> values);

 private:
  bool can_predict(Range range, double step) const;
  // Returns the previous quantiser step divided by `step`.
  float begin_frame(Range range, double step, bool is_keyframe);

  Extent extent_;
  std::vector<Box> tile_boxes_;
  std::vector<TileCoder> tile_coders_;
  std::vector<size_t> coder_indices_;  // For each tile.
  bool keeps_history_;
  int frames_since_keyframe_ = -1;
  double step_ = 0;
  double offset_ = 0;  // The midpoint of the keyframe's range, which is subtracted from every value.
};

}  // namespace insitu
