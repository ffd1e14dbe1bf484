// Predicts, quantises and entropy-codes one tile's DCT coefficients, step after step. Tiles share no state.
#pragma once

#include "codec/transform/temporal_predictor.hpp"

namespace insitu {

class TileCoder {
 public:
  static constexpr float kMaxCoefficient = 1 << 22;  // In quantiser steps.

  // Working memory that tiles may share, one at a time.
  struct Scratch {
    Floats decoded;  // The coefficients of the last coded tile, as the decoder reconstructs them.
    Floats magnitudes;
    CoefficientHistory history;
    std::vector<std::uint32_t> output_words;

    // Grows the buffers for a tile of `shape`.
    void reserve(const TileShape& shape);
  };

  // A coder keeps 32 bits of history for each coefficient. With `tracks_magnitudes`, it also keeps a running magnitude
  // of 32 bits, which improves the entropy coder's contexts.
  TileCoder(const TileShape& shape, bool tracks_magnitudes)
      : shape_(shape), predictor_(shape), tracks_magnitudes_(tracks_magnitudes) {}

  const TileShape& get_shape() const { return shape_; }

  // Returns the stream of `coefficients`, which are in quantiser steps. `frames_since_keyframe` is 0 at a keyframe,
  // which uses no history. `step_ratio` is the previous quantiser step divided by this one.
  Bytes encode(const float* coefficients, int frames_since_keyframe, float step_ratio, Scratch& scratch);
  // Decodes `stream` into scratch.decoded.
  void decode(ByteSpan stream, int frames_since_keyframe, float step_ratio, Scratch& scratch);

 private:
  void unpack_history(int frames_since_keyframe, float step_ratio, CoefficientHistory& history);
  template <int Pitch, class RowCoder>
  void code_rows(int frames_since_keyframe, float step_ratio, Scratch& scratch, RowCoder& row_coder);
  template <class RowCoder>
  void code_tile(int frames_since_keyframe, float step_ratio, Scratch& scratch, RowCoder& row_coder);

  TileShape shape_;
  TemporalPredictor predictor_;
  bool tracks_magnitudes_;
  std::vector<std::uint32_t, CacheAligned<std::uint32_t>> packed_history_;  // Three minifloats per coefficient.
  Floats running_magnitudes_;  // Of each coefficient's smoothed quantisation index, since the keyframe.
};

}  // namespace insitu
