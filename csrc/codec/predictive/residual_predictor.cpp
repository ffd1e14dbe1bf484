#include "codec/predictive/residual_predictor.hpp"

#include <cmath>

#include "core/simd.hpp"

namespace insitu {
namespace {

constexpr int kFeatureCount = ResidualFeatures::kCount;
constexpr int kTermCount = kFeatureCount + 1;  // The features, and the true residual.
constexpr int kPairCount = kTermCount * (kTermCount + 1) / 2;
constexpr int kLaneCount = 8;

constexpr float kWeightUnit = 1.0f / 64;
constexpr int kWeightBits = 8;
constexpr int kUpdateInterval = 2048;  // In points.
constexpr int kProbeCount = 48;        // Runs of kLaneCount points that one fit samples.
constexpr double kMomentDecay = 0.7;   // At each fit.
constexpr double kUpdateCostBits = 60;

}  // namespace

// Counts `size` points, and returns whether the weights may be updated before them.
bool ResidualPredictor::advance_to_update(int size) {
  points_since_update_ += size;
  if (points_since_update_ < kUpdateInterval) return false;
  points_since_update_ = 0;
  return true;
}

ResidualPredictor::Weights ResidualPredictor::get_weights() const {
  Weights weights;
  for (int feature = 0; feature < kFeatureCount; ++feature) weights[feature] = weight_codes_[feature] * kWeightUnit;
  return weights;
}

ResidualPredictor::WeightCodes ResidualPredictor::fit_weights() const {
  WeightCodes codes;
  const auto get_factor = [](double entry, double pivot) { return entry * (1 / pivot); };
  solve_ridge_regression(moments_, get_factor, [&](int feature, double weight) {
    const double code = weight / kWeightUnit;
    codes[feature] = int((code > -128 ? std::min(code, 127.0) : -128) + 128.5) - 128;
    return codes[feature] * kWeightUnit;
  });
  return codes;
}

double ResidualPredictor::compute_squared_error(const WeightCodes& codes) const {
  double weights[kTermCount];
  for (int a = 0; a < kTermCount; ++a) weights[a] = a < kFeatureCount ? codes[a] * kWeightUnit : -1;
  double error = 0;
  for (int a = 0; a < kTermCount; ++a) {
    double row_sum = 0;
    for (int b = 0; b < kTermCount; ++b) row_sum += weights[b] * moments_[a][b];
    error += weights[a] * row_sum;
  }
  return std::max(error, 0.0);
}

template <class W>
void ResidualPredictor::accumulate_moments(const W* original, const W* interpolated, ResidualFeatures features,
                                           float step_ratio, int size) {
  const Weights weights = get_weights();
  alignas(32) float sums[kPairCount][kLaneCount] = {};
  const int run_count = size / kLaneCount;
  const int run_stride = std::max(run_count / kProbeCount, 1) | 1;
  int point_count = 0;
  run_vectorised([&](auto) INSITU_LAMBDA {
    for (int run = run_stride / 2; run < run_count; run += run_stride) {
      point_count += kLaneCount;
#pragma GCC ivdep
#pragma GCC unroll 1
      for (int lane = 0; lane < kLaneCount; ++lane) {
        const int point = run * kLaneCount + lane;
        const auto feature_values = features.get_values(point, step_ratio);
        const float residual = original[point] - interpolated[point];
        float terms[kTermCount];
        terms[kFeatureCount] = residual == residual ? residual : 0;
        float error = terms[kFeatureCount];
        for (int feature = 0; feature < kFeatureCount; ++feature) {
          terms[feature] = feature_values[feature];
          error -= weights[feature] * feature_values[feature];
        }
        // Cauchy weights: bits grow with the logarithm of an error, so large errors count for less than their square.
        const float sample_weight = residual == residual ? 1 / (1 + error * error) : 0;
        int pair = 0;
#pragma GCC unroll 8
        for (int a = 0; a < kTermCount; ++a) {
#pragma GCC unroll 8
          for (int b = a; b < kTermCount; ++b) sums[pair++][lane] += sample_weight * terms[a] * terms[b];
        }
      }
    }
  });
  int pair = 0;
  for (int a = 0; a < kTermCount; ++a) {
    for (int b = a; b < kTermCount; ++b) {
      const float* s = sums[pair++];
      const float sum = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
      moments_[a][b] = kMomentDecay * moments_[a][b] + sum + 1e-9;
      moments_[b][a] = moments_[a][b];
    }
  }
  probed_point_count_ = kMomentDecay * probed_point_count_ + point_count;
}

template <class W>
ResidualPredictor::Weights ResidualPredictor::encode(const W* original, const W* interpolated,
                                                     ResidualFeatures features, float step_ratio, int size,
                                                     RangeEncoder& out) {
  if (!advance_to_update(size)) return get_weights();
  accumulate_moments(original, interpolated, features, step_ratio, size);
  const WeightCodes fitted = fit_weights();
  const double saved_bits_per_point =
      (compute_squared_error(weight_codes_) - compute_squared_error(fitted)) / (probed_point_count_ + 1);
  const bool should_update = saved_bits_per_point * std::max(size, kUpdateInterval) > kUpdateCostBits;
  out.encode_flag(should_update, update_model_.false_probability);
  update_model_.update(should_update);
  if (should_update) {
    weight_codes_ = fitted;
    for (const std::uint8_t code : fitted) out.encode_bits(code, kWeightBits);
  }
  return get_weights();
}

ResidualPredictor::Weights ResidualPredictor::decode(int size, RangeDecoder& in) {
  if (!advance_to_update(size)) return get_weights();
  const bool has_update = in.decode_flag(update_model_.false_probability);
  update_model_.update(has_update);
  if (has_update) {
    for (std::int8_t& code : weight_codes_) code = in.decode_bits(kWeightBits);
  }
  return get_weights();
}

template ResidualPredictor::Weights ResidualPredictor::encode(const float*, const float*, ResidualFeatures, float, int,
                                                              RangeEncoder&);
template ResidualPredictor::Weights ResidualPredictor::encode(const double*, const double*, ResidualFeatures, float,
                                                              int, RangeEncoder&);

}  // namespace insitu
