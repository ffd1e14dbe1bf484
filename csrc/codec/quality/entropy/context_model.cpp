#include "codec/quality/entropy/context_model.hpp"

#include <cmath>

namespace insitu {
namespace {

// The middle of a context's interval of expected magnitudes.
double get_context_mean(int context) { return std::ldexp(1.25 + 0.5 * (context % 2), context / 2 - 8) - 0x1p-8; }

// A Student's t density on the allowed multiples, with 5 degrees of freedom or 7 for large means,
// scaled to have the context's mean.
AdaptiveDistribution make_prior(int context, int is_odd) {
  std::array<double, kLaneCount> weights;
  double total = 0;
  const auto get_mean = [&](double scale, int odd) {
    weights = {1};
    total = 1;
    double sum = 0;
    for (int magnitude = 1; magnitude < 64; ++magnitude) {
      const double multiple = 2 * magnitude - odd;
      const double base = 1 / (1 + multiple * multiple / (scale * scale));
      const double weight = 2 * (base * base) * (context < 18 ? base : base * base);
      weights[std::min(magnitude, kLaneCount - 1)] += weight;
      total += weight;
      sum += weight * multiple;
    }
    return sum / total;
  };
  double low = 1.0 / 16;
  double high = 256;
  for (int iteration = 0; iteration < 12; ++iteration) {
    const double middle = std::sqrt(low * high);
    (get_mean(middle, 0) + get_mean(middle, 1) < 2 * get_context_mean(context) ? low : high) = middle;
  }
  get_mean(low, is_odd);
  AdaptiveDistribution prior{{}, 32};
  double cumulative = 0;
  for (int symbol = 0; symbol < kLaneCount; ++symbol) {
    cumulative += weights[symbol];
    prior.ends[symbol] = std::min(cumulative / total, 1.0) * AdaptiveDistribution::kTotal;
  }
  prior.ends.back() = AdaptiveDistribution::kTotal;
  return prior;
}

}  // namespace

ContextModel::ContextModel() {
  static const auto priors = [] {
    decltype(magnitudes) all;
    for (int context = 0; context < kMagnitudeContextCount; ++context) {
      for (const int is_odd : {0, 1}) all[is_odd][context] = make_prior(context, is_odd);
    }
    return all;
  }();
  static const auto unary_priors = [] {
    decltype(unary_flags) all;
    for_each_index(make_box({kUnaryLength + 1, 2, kUnaryContextCount}), [&](Index position, Index is_odd,
                                                                            Index context) {
      constexpr Index kPromisedContext = 11;
      const bool is_promised = position == kUnaryLength;
      const AdaptiveDistribution& prior = priors[is_odd][is_promised ? std::max(context, kPromisedContext) : context];
      const int symbol = is_promised ? 0 : position;
      const double share =
          double(kProbabilityOne - prior.get_start(symbol + 1)) / (kProbabilityOne - prior.get_start(symbol));
      all[position][is_odd][context].true_probability = std::clamp(share, 0.002, 0.998) * kProbabilityOne;
    });
    return all;
  }();
  magnitudes = priors;
  unary_flags = unary_priors;
  magnitude_weights[0].fill({{0.16f, 0.1f, 0.1f, 0.16f, 0.1f, 0.02f, 0.04f, 0, 0, 0, 0, 0.005f, 0.2f, 0.08f}});
  magnitude_weights[1].fill(
      {{0.12f, 0.08f, 0.08f, 0.12f, 0.08f, 0.02f, 0.04f, 0.1f, 0.1f, 0.04f, 0.01f, 0.005f, 0.14f, 0.05f}});
  for (auto& weights : magnitude_weights) {
    weights[3].values[kLeft] = 0.5f;
    weights[3].values[kSecondLeft] = 0.25f;
    weights[3].values[kSiblings] = 0.15f;
    weights[3].values[kParent] = 0.05f;
    weights[3].values[kBias] = 0.1f;
  }
  for (int context = 0; context < kSegmentContextCount; ++context) {
    const double mean = get_context_mean(context);
    segment_flags[context] = {std::int32_t(mean / (mean + 3) * kProbabilityOne), 16};
  }
  sign_rates.fill(0.015f);
  row_flags.fill({kProbabilityOne / 16, 4});
}

}  // namespace insitu
