// The expected sum of squared errors as a function of the quantiser's step, from a histogram of the residuals.
#pragma once

#include "codec/quality/tile_history.hpp"

namespace insitu {

class DistortionCurve {
 public:
  // The residuals times `gain` are in the step's units. It reads about `max_sample_count` of them at most.
  static DistortionCurve from_residuals(const float* residuals, Index count, float gain, Index max_sample_count);

  double evaluate(int step_code) const;
  // The greatest step code whose value is at most `squared_error`, or 0.
  int find_step_code(double squared_error) const;

  // Returns this curve times `factor` plus `offset`, and level from `max_step_code` on.
  DistortionCurve adjust(double factor, double offset, int max_step_code) const;
  void add(const DistortionCurve& other, double factor = 1);

 private:
  static constexpr int kCodesPerKnot = 8;
  static constexpr int kKnotCount = kMaxStepCode / kCodesPerKnot + 2;

  std::array<double, kKnotCount> knots_{};
};

}  // namespace insitu
