// Linear prediction of a tile's DCT coefficients from the three previous steps, with weights for each frequency band.
#pragma once

#include "entropy/range_coder.hpp"
#include "kernels/dct.hpp"

namespace insitu {

// Each decoded coefficient's last value, and its first and second differences in time. These three features are
// nearly uncorrelated, so their weights can be coarsely quantised.
constexpr int kHistoryFeatureCount = 3;
using CoefficientHistory = std::array<Floats, kHistoryFeatureCount>;

class TemporalPredictor {
 public:
  static constexpr int kBandCount = 8;
  static constexpr int kRadialBandCount = 12;
  static constexpr int kMaxSymbolCount = (1 + kHistoryFeatureCount) * kBandCount;  // That encode writes.

  // The weight of each feature in each column, for each radial band of rows.
  struct WeightTable {
    alignas(64) float weights[kRadialBandCount][kHistoryFeatureCount][kTileEdge];
  };

  explicit TemporalPredictor(const TileShape& shape);

  // Returns the radial band of a row: its quantised distance from frequency zero on the first two axes.
  int get_radial_band(int plane, int row) const { return radial_bands_[plane * shape_.rows + row]; }

  // Resets all bands to predict the last value.
  void reset() { band_weights_.fill(kIdentityWeights); }

  // Fits the weights that predict `coefficients` from `history`, and writes to `out` those of the bands in which they
  // save more bits than they cost.
  void encode(const float* coefficients, const CoefficientHistory& history, int frames_since_keyframe,
              RangeEncoder& out);
  // Reads the weight updates from `in`.
  void decode(RangeDecoder& in);

  void fill_weight_table(WeightTable& table) const;

 private:
  using WeightCodes = std::array<std::uint8_t, kHistoryFeatureCount>;
  static constexpr WeightCodes kIdentityWeights{128, 128, 128};
  static constexpr int kMaxSmallTileSize = 1024;

  bool is_small_tile() const { return shape_.planes * shape_.rows * shape_.columns <= kMaxSmallTileSize; }

  TileShape shape_;
  std::vector<std::uint8_t> radial_bands_;
  std::uint8_t bands_[kRadialBandCount][kTileEdge] = {};  // By radial band and column.
  std::array<int, kBandCount> band_sizes_{};
  std::array<WeightCodes, kBandCount> band_weights_;
};

}  // namespace insitu
