// The syntax of one tile group's payload, for the writer and the reader alike, and its decoder.
#pragma once

#include "codec/quality/decoded_tile.hpp"
#include "codec/quality/tile_history.hpp"

namespace insitu {

// A payload, and the entropy coder's state after it.
struct TilePayload {
  Bytes bytes;
  ContextModel model;
  std::optional<ContextModel> correction_model;
};

// What a payload holds. The arrays are padded.
struct TileContents {
  const TileHeader& header;
  const PredictionWeights& weights;
  const std::int32_t* multiples;
  OutputSettings output;
  const std::int32_t* corrections;  // for each point, if `output` has a correction step
};

// Returns this thread's buffer for a SymbolWriter of `value_count` values.
std::uint32_t* get_word_buffer(Index value_count);

// Codes `contents` after the step that had `previous_header`. `history` must have been set to the new header's tools.
// Only the fast coder needs no `workspace`.
TilePayload write_payload(const TileContents& contents, const TileHeader& previous_header, const TileHistory& history,
                          const TileWorkspace* workspace);

// Writes payloads in the fast profile with the fast coder, for an encoder that keeps the coefficients elsewhere.
class FastTileWriter {
 public:
  explicit FastTileWriter(const Extent& point_extent) : history_(point_extent) {}

  // Call it at a keyframe, and after an empty payload.
  void reset() { history_.reset(); }
  // The arguments are those of TileContents.
  Bytes write(TileHeader header, const PredictionWeights& weights, const std::int32_t* multiples, OutputSettings output,
              const std::int32_t* corrections);

 private:
  TileHistory history_;  // It holds no steps.
};

// Adds pointwise corrections to the workspace's decoded values if their cells are points and the profile is not fast,
// so that later steps are predicted from the corrected values. Returns whether it did.
bool merge_corrections(const TileHistory& history, const OutputSettings& output, const std::int32_t* corrections,
                       TileWorkspace& workspace);

// Advances `history` by one payload. Unless `tile` is null, it receives what the output is computed from.
// Unless `innovation` is null, it receives the padded cell means of what the prediction missed, moved back along the
// flow to the previous step. It is empty if there is no prediction.
void decode_tile(ByteSpan payload, TileHistory& history, OutputSettings output, DecodedTile* tile,
                 Floats* innovation = nullptr);

}  // namespace insitu
