// Predicts a tile group's coefficients from those of the last step.
#pragma once

#include "codec/quality/device/field_job.hpp"

namespace insitu::device {

struct Prediction {
  const float* last_coefficients;  // null without prediction
  const std::uint8_t* frequency_classes;
  ClassWeights weights;

  constexpr float operator[](int index) const {
    if (!last_coefficients) return 0;
    return float(weights.get(frequency_classes[index])) / ClassWeights::kOne * last_coefficients[index];
  }
};

// Returns the weights of `prediction`, changed in the classes where that saves more bits than the change costs.
template <class Executor>
INSITU_KERNEL ClassWeights fit_weights(Executor executor, const CellPlan& cells, Prediction prediction,
                                       const float* coefficients, float step) {
  constexpr int kCandidateCount = 6;
  constexpr double kChangeBits = 6;
  ClassWeights weights = prediction.weights;
  for (int frequency_class = 0; frequency_class < kClassCount; ++frequency_class) {
    const std::span<const std::int32_t> samples = cells.class_samples[frequency_class];
    if (samples.empty()) continue;
    const std::array<int, kCandidateCount> candidates{weights.get(frequency_class), 32, 30, 26, 18, 0};
    const auto estimate_bits = [=, inverse_step = 1 / step](int sample) {
      const float value = coefficients[samples[sample]] * inverse_step;
      const float last = prediction.last_coefficients[samples[sample]] * inverse_step / ClassWeights::kOne;
      std::array<float, kCandidateCount> bits;
      INSITU_UNROLL
      for (int n = 0; n < kCandidateCount; ++n) {
        const float residual = value - float(candidates[n]) * last;
        bits[n] = 0.75f * approximate_log2(1 + 0.5f * residual * residual);
      }
      return bits;
    };
    const auto bits = executor.reduce(samples.size(), estimate_bits, Add());
    double best_bits = bits[0] - kChangeBits * samples.size() / cells.class_sizes[frequency_class];
    INSITU_UNROLL
    for (int n = 1; n < kCandidateCount; ++n) {
      if (bits[n] >= best_bits) continue;
      best_bits = bits[n];
      weights.set(frequency_class, candidates[n]);
    }
  }
  return weights;
}

// Sets the workspace's `residuals` from its `size` coefficients, and returns their greatest magnitude.
template <class Executor>
INSITU_KERNEL float compute_residuals(Executor executor, int size, Prediction prediction, const Workspace& workspace) {
  const auto subtract = [=, coefficients = workspace.coefficients, residuals = workspace.residuals](int index) {
    const float residual = coefficients[index] - prediction[index];
    residuals[index] = residual;
    return std::array{std::abs(residual)};
  };
  return executor.reduce(size, subtract, Maximum())[0];
}

// Writes the decoded coefficients to `history` and to the workspace's `coefficients`.
template <class Executor>
INSITU_KERNEL void dequantize_tile(Executor executor, int size, Prediction prediction, float step,
                                   const Workspace& workspace, float* history) {
  executor.for_each(size, [=, coefficients = workspace.coefficients, multiples = workspace.multiples](int index) {
    const float coefficient = prediction[index] + float(multiples[index]) * step;
    coefficients[index] = coefficient;
    history[index] = coefficient;
  });
}

}  // namespace insitu::device
