// Linear prediction of a point's residual, which is its value minus its interpolation, from earlier and nearby
// residuals.
#pragma once

#include "entropy/range_coder.hpp"
#include "kernels/ridge_regression.hpp"

namespace insitu {

// A point's residual at the last step and its first difference in time, as the top 20 and 12 bits of two floats.
struct PackedResidual {
  static constexpr int kResidualBits = 20;
  static constexpr int kDifferenceBits = 32 - kResidualBits;
  static constexpr std::uint32_t kResidualMask = ~0u << kDifferenceBits;

  std::uint32_t bits = 0;

  static INSITU_INLINE PackedResidual pack(float residual, float difference) {
    return {((std::bit_cast<std::uint32_t>(residual) + (1 << (kDifferenceBits - 1))) & kResidualMask) |
            (std::bit_cast<std::uint32_t>(difference) + (1 << (kResidualBits - 1))) >> kResidualBits};
  }
  INSITU_INLINE float get_residual() const { return std::bit_cast<float>(bits & kResidualMask); }
  INSITU_INLINE float get_difference() const { return std::bit_cast<float>(bits << kResidualBits); }
};

// The predictor's inputs at each point of a sub-lattice.
struct ResidualFeatures {
  static constexpr int kCount = 5;

  PackedResidual* history;
  float* previous_plane;          // The residual in the previous plane.
  float* previous_plane_history;  // The same, at the last step.
  float* adjacent;                // The residual of the rows on either side, or else of the plane before the previous.

  // Returns the features of `point`. `step_ratio` is the previous quantiser step divided by this one.
  INSITU_INLINE std::array<float, kCount> get_values(int point, float step_ratio) const {
    return {history[point].get_residual() * step_ratio, history[point].get_difference() * step_ratio,
            previous_plane[point], previous_plane_history[point], adjacent[point]};
  }
};

// The weights of the features. The encoder refits them periodically, and sends them if they save more than they cost.
class ResidualPredictor {
 public:
  using Weights = std::array<float, ResidualFeatures::kCount>;
  static constexpr int kMaxSymbolCount = 1 + ResidualFeatures::kCount;  // That one call of encode writes.

  // Returns the weights for a sub-lattice of `size` points, and writes any update to `out`. `original` is NaN at
  // points that need not be reconstructed.
  template <class W>
  Weights encode(const W* original, const W* interpolated, ResidualFeatures features, float step_ratio, int size,
                 RangeEncoder& out);
  // Returns the weights for a sub-lattice of `size` points, after reading any update from `in`.
  Weights decode(int size, RangeDecoder& in);

 private:
  using WeightCodes = std::array<std::int8_t, ResidualFeatures::kCount>;

  bool advance_to_update(int size);
  Weights get_weights() const;
  template <class W>
  void accumulate_moments(const W* original, const W* interpolated, ResidualFeatures features, float step_ratio,
                          int size);
  WeightCodes fit_weights() const;
  double compute_squared_error(const WeightCodes& codes) const;

  WeightCodes weight_codes_{};
  AdaptiveBitModel update_model_;
  int points_since_update_ = 1 << 20;  // Large, so that the first sub-lattice may update the weights.
  // Only the encoder uses these exponentially decaying sums.
  GramMatrix<ResidualFeatures::kCount> moments_{};
  double probed_point_count_ = 0;
};

}  // namespace insitu
