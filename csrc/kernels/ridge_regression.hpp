// The least-squares fit of both temporal predictors, whose weights are stored in one byte each.
#pragma once

#include <array>

namespace insitu {

// Sums of products among `FeatureCount` features and, in the last row and column, the target.
template <size_t FeatureCount>
using GramMatrix = std::array<std::array<double, FeatureCount + 1>, FeatureCount + 1>;

// Solves the ridge regression in `matrix` by Gaussian elimination. Calls round_weight(feature, weight) for each feature
// in order, which returns the weight as it will be stored. Later weights compensate for that rounding.
// get_factor(entry, pivot) returns entry / pivot; its rounding affects which weights are stored.
template <size_t Size, class GetFactor, class RoundWeight>
void solve_ridge_regression(std::array<std::array<double, Size>, Size> matrix, GetFactor get_factor,
                            RoundWeight round_weight) {
  constexpr int kFeatureCount = Size - 1;
  constexpr double kRelativeRidge = 1.0001;
  constexpr double kAbsoluteRidge = 0.25;  // In squared quantiser steps.
  for (int row = 0; row < kFeatureCount; ++row) matrix[row][row] = matrix[row][row] * kRelativeRidge + kAbsoluteRidge;
  for (int pivot = kFeatureCount - 1; pivot > 0; --pivot) {
    for (int row = 0; row < pivot; ++row) {
      const double factor = get_factor(matrix[row][pivot], matrix[pivot][pivot]);
      for (size_t column = 0; column < Size; ++column) matrix[row][column] -= factor * matrix[pivot][column];
    }
  }
  for (int row = 0; row < kFeatureCount; ++row) {
    const double weight = round_weight(row, matrix[row][kFeatureCount] / matrix[row][row]);
    for (int later = row + 1; later < kFeatureCount; ++later)
      matrix[later][kFeatureCount] -= matrix[later][row] * weight;
  }
}

}  // namespace insitu
