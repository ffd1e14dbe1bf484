#include "codec/transform/temporal_predictor.hpp"

#include <cmath>

#include "kernels/ridge_regression.hpp"

namespace insitu {
namespace {

constexpr int kFeatureCount = kHistoryFeatureCount;
constexpr int kTermCount = kFeatureCount + 1;  // The features, and the target: the change since the last step.
constexpr int kWeightBits = 8;
constexpr int kFrequencyResolution = 32;      // Frequencies count in 32nds of the highest on each axis.
constexpr double kZeroErrorVariance = 0.125;  // Smaller errors quantise to zero anyway.

// The stored byte `code` of a feature stands for (code - kWeightZero) * kWeightUnit.
constexpr float kWeightUnit[kFeatureCount] = {1.0f / 128, 1.0f / 64, 1.0f / 64};
constexpr int kWeightZero[kFeatureCount] = {0, 128, 128};

constexpr float decode_weight(int feature, int code) { return (code - kWeightZero[feature]) * kWeightUnit[feature]; }

constexpr int compute_integer_sqrt(int square) {
  int root = 0;
  while ((root + 1) * (root + 1) <= square) ++root;
  return root;
}

// The sums of products among the terms, over one band.
struct Moments {
  using WeightCodes = std::array<std::uint8_t, kFeatureCount>;
  static constexpr int kPairCount = kTermCount * (kTermCount + 1) / 2;
  static constexpr int kPairIndex[kTermCount][kTermCount] = {{0, 1, 2, 3}, {1, 4, 5, 6}, {2, 5, 7, 8}, {3, 6, 8, 9}};

  double sums[kPairCount] = {};

  // The target is a change, so the regression's weight of the last value is 1 less than the stored one.
  static constexpr int get_weight_offset(int feature) { return feature == 0; }

  double compute_squared_error(const WeightCodes& codes) const {
    double weights[kTermCount];
    for (int a = 0; a < kFeatureCount; ++a) weights[a] = decode_weight(a, codes[a]) - get_weight_offset(a);
    weights[kFeatureCount] = -1;
    double error = 0;
    for (int a = 0; a < kTermCount; ++a) {
      for (int b = 0; b < kTermCount; ++b) error += weights[a] * weights[b] * sums[kPairIndex[a][b]];
    }
    return std::max(error, 0.0);
  }

  WeightCodes fit_weights() const {
    GramMatrix<kFeatureCount> matrix;
    for (int a = 0; a < kTermCount; ++a) {
      for (int b = 0; b < kTermCount; ++b) matrix[a][b] = sums[kPairIndex[a][b]];
    }
    WeightCodes codes;
    solve_ridge_regression(matrix, std::divides{}, [&](int feature, double weight) {
      const double code = (weight + get_weight_offset(feature)) / kWeightUnit[feature] + kWeightZero[feature];
      codes[feature] = std::fmin(std::fmax(code + 0.5, 0), 255);
      return decode_weight(feature, codes[feature]) - get_weight_offset(feature);
    });
    return codes;
  }
};

}  // namespace

TemporalPredictor::TemporalPredictor(const TileShape& shape) : shape_(shape), radial_bands_(shape.planes * shape.rows) {
  const int merge_factor = is_small_tile() ? 2 : 1;  // Few coefficients amortise few weights.
  for (int radial_band = 0; radial_band < kRadialBandCount; ++radial_band) {
    for (int k = 0; k < shape.columns; ++k) {
      const int radius = 4 * radial_band + 1;
      const int w = kFrequencyResolution * k / shape.columns;
      const int band = std::min(compute_integer_sqrt((radius * radius + w * w) / 25), kBandCount - 1);
      bands_[radial_band][k] = band / merge_factor;
    }
  }
  std::array<int, kRadialBandCount> row_counts{};
  for (int i = 0; i < shape.planes; ++i) {
    for (int j = 0; j < shape.rows; ++j) {
      const int u = kFrequencyResolution * i / shape.planes;
      const int v = kFrequencyResolution * j / shape.rows;
      const int radial_band = compute_integer_sqrt((u * u + v * v) / 16);
      radial_bands_[i * shape.rows + j] = radial_band;
      ++row_counts[radial_band];
    }
  }
  for (int radial_band = 0; radial_band < kRadialBandCount; ++radial_band) {
    for (int k = 0; k < shape.columns; ++k) band_sizes_[bands_[radial_band][k]] += row_counts[radial_band];
  }
  reset();
}

void TemporalPredictor::encode(const float* coefficients, const CoefficientHistory& history, int frames_since_keyframe,
                               RangeEncoder& out) {
  // A small tile's fit takes as long as its coding, so it is skipped at every other step.
  if (is_small_tile() && frames_since_keyframe > 2 && frames_since_keyframe % 2) {
    for (const int band_size : band_sizes_) {
      if (band_size) out.encode_bits(0, 1);
    }
    return;
  }
  alignas(64) float sums[kRadialBandCount][Moments::kPairCount][kTileEdge] = {};
  run_vectorised([&](auto width) INSITU_LAMBDA {
    using Ops = Simd<float, width()>;
    for (int i = 0; i < shape_.planes; ++i) {
      for (int j = 0; j < shape_.rows; ++j) {
        auto& row_sums = sums[get_radial_band(i, j)];
        for (int k = 0; k < shape_.pitch; k += Ops::lanes) {
          const int offset = shape_.get_offset(i, j) + k;
          typename Ops::Vector terms[kTermCount];
          for (int feature = 0; feature < kFeatureCount; ++feature)
            terms[feature] = Ops::load(&history[feature][offset]);
          terms[kFeatureCount] = Ops::load(coefficients + offset) - terms[0];
#pragma GCC unroll 4
          for (int a = 0; a < kTermCount; ++a) {
#pragma GCC unroll 4
            for (int b = a; b < kTermCount; ++b) {
              float* sum = &row_sums[Moments::kPairIndex[a][b]][k];
              Ops::store(sum, Ops::load(sum) + terms[a] * terms[b]);
            }
          }
        }
      }
    }
  });
  Moments moments[kBandCount];
  for (int radial_band = 0; radial_band <= radial_bands_.back(); ++radial_band) {
    for (int k = 0; k < shape_.columns; ++k) {
      for (int pair = 0; pair < Moments::kPairCount; ++pair)
        moments[bands_[radial_band][k]].sums[pair] += sums[radial_band][pair][k];
    }
  }
  for (int band = 0; band < kBandCount; ++band) {
    if (band_sizes_[band] == 0) continue;
    const WeightCodes fitted = moments[band].fit_weights();
    const double band_size = band_sizes_[band];
    const double error_floor = kZeroErrorVariance * band_size + 1e-9;
    const double current_error = moments[band].compute_squared_error(band_weights_[band]) + error_floor;
    const double fitted_error = moments[band].compute_squared_error(fitted) + error_floor;
    const double saved_bits = band_size / 2 * std::log2(current_error / fitted_error);
    const bool should_update = saved_bits > kFeatureCount * kWeightBits;
    out.encode_bits(should_update, 1);
    if (!should_update) continue;
    band_weights_[band] = fitted;
    for (const std::uint8_t code : fitted) out.encode_bits(code, kWeightBits);
  }
}

void TemporalPredictor::decode(RangeDecoder& in) {
  for (int band = 0; band < kBandCount; ++band) {
    if (band_sizes_[band] == 0 || !in.decode_bits(1)) continue;
    for (std::uint8_t& code : band_weights_[band]) code = in.decode_bits(kWeightBits);
  }
}

void TemporalPredictor::fill_weight_table(WeightTable& table) const {
  for (int feature = 0; feature < kFeatureCount; ++feature) {
    float weights[kBandCount];
    for (int band = 0; band < kBandCount; ++band) weights[band] = decode_weight(feature, band_weights_[band][feature]);
    for (int radial_band = 0; radial_band <= radial_bands_.back(); ++radial_band) {
      for (int k = 0; k < shape_.pitch; ++k) table.weights[radial_band][feature][k] = weights[bands_[radial_band][k]];
    }
  }
}

}  // namespace insitu
