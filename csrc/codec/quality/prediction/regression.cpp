#include "codec/quality/prediction/regression.hpp"

#include <cmath>
#include <utility>

namespace insitu {
namespace {

constexpr int kWeightOne = 32;
constexpr float kRateCurvature = 0.5f;   // a residual of r steps takes about 0.75 log2(1 + kRateCurvature r^2) bits
constexpr double kRidge = 40;            // against changes of the weights that few coefficients support
constexpr double kChangeDiscount = 0.1;  // on the bits of a change, which later steps gain from too
constexpr int kMaxIterations = 6;
constexpr int kMaxWeight = 1024;
constexpr Index kChunkSize = 1024;

using Vector = std::array<double, kPredictorCount>;
using Matrix = std::array<Vector, kPredictorCount>;

// The coefficients of one class that its weights are fitted to, in units of the step.
struct Samples {
  Index count;
  std::array<float*, kPredictorCount> predictors;
  float* target;
  float* residuals;

  // Sets `residuals`, and returns an estimate of their bits.
  template <class Weights>
  double evaluate(const Weights& weights) const {
    std::array<float, kPredictorCount> factors;
    for (int p = 0; p < kPredictorCount; ++p) factors[p] = float(weights[p]) / kWeightOne;
    return sum_elements(count, [=, *this](Index i) INSITU_LAMBDA {
      float residual = target[i];
#pragma GCC unroll 8
      for (int p = 0; p < kPredictorCount; ++p) residual -= factors[p] * predictors[p][i];
      residuals[i] = residual;
      return 0.75f * approximate_log2(1 + kRateCurvature * residual * residual);
    });
  }
};

// Solves for changes of the weights, from the last to the first. Each is rounded before the others are solved, so
// they make up for its rounding.
std::array<int, kPredictorCount> solve_rounded(Matrix matrix, Vector right) {
  for (int pivot = 0; pivot < kPredictorCount; ++pivot) {
    for (int row = pivot + 1; row < kPredictorCount; ++row) {
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (int column = pivot; column < kPredictorCount; ++column)
        matrix[row][column] -= factor * matrix[pivot][column];
      right[row] -= factor * right[pivot];
    }
  }
  std::array<int, kPredictorCount> changes{};
  for (int row = kPredictorCount - 1; row >= 0; --row) {
    double sum = right[row] * kWeightOne;
    for (int column = row + 1; column < kPredictorCount; ++column) sum -= matrix[row][column] * changes[column];
    const double change = sum / matrix[row][row];
    changes[row] = std::abs(change) < kMaxWeight ? std::lround(change) : 0;
  }
  return changes;
}

// One iteration of reweighted least squares from the residuals in `samples`, which minimises their estimated bits.
std::array<int, kPredictorCount> find_changes(const Samples& samples, const PredictorCoefficients& predictors) {
  Matrix matrix{};
  Vector right{};
  float* importance = samples.residuals + samples.count;
  map_elements(samples.count, [=](Index i) INSITU_LAMBDA {
    importance[i] = 1 / (1 + kRateCurvature * samples.residuals[i] * samples.residuals[i]);
  });
  const auto multiply = [&](const float* a, const float* b) {
    return sum_elements(samples.count, [=](Index i) INSITU_LAMBDA { return importance[i] * a[i] * b[i]; });
  };
  for (int row = 0; row < kPredictorCount; ++row) {
    for (int column = 0; column <= row; ++column) {
      if (!predictors[row] || !predictors[column]) continue;
      matrix[row][column] = matrix[column][row] = multiply(samples.predictors[row], samples.predictors[column]);
    }
    if (predictors[row]) right[row] = multiply(samples.predictors[row], samples.residuals);
    matrix[row][row] = matrix[row][row] * (1 + 1e-5) + kRidge;
  }
  return solve_rounded(matrix, right);
}

// Returns table[indices[lane]] in each lane.
template <class Table, class Indices>
INSITU_INLINE Table look_up_lanes(const Table& table, const Indices& indices) {
#if defined(__clang__)
  Table result;
  for (size_t lane = 0; lane < sizeof(Table) / sizeof(float); ++lane) result[lane] = table[indices[lane]];
  return result;
#else
  return __builtin_shuffle(table, indices);
#endif
}

}  // namespace

PredictionWeights::PredictionWeights() {
  for (ClassWeights& weights : weights_) {
    weights[kLastValue] = kWeightOne;
    weights[kAdvection] = kWeightOne;
  }
}

bool PredictionWeights::is_mean_reverting() const {
  int balance = 0;
  for (const ClassWeights& weights : weights_) balance += (weights[kLastChange] > 0) - (weights[kLastChange] < 0);
  return balance > 0;
}

double PredictionWeights::fit(const TileTransform& transform, const PredictorCoefficients& predictors,
                              const float* target, float step) {
  thread_local Floats buffer;
  double total_bits = 0;
  for (int frequency_class = 0; frequency_class < kFrequencyClassCount; ++frequency_class) {
    const std::vector<std::int32_t>& indices = transform.class_samples[frequency_class];
    const Index count = indices.size();
    if (count == 0) continue;
    float* next = reserve_padded(buffer, (kPredictorCount + 3) * count);
    const auto gather = [&, inverse_step = 1 / step](const float* coefficients) {
      for (Index i = 0; i < count; ++i) next[i] = coefficients ? coefficients[indices[i]] * inverse_step : 0;
      return std::exchange(next, next + count);
    };
    Samples samples{count, {}, gather(target), nullptr};
    std::ranges::transform(predictors, samples.predictors.begin(), gather);
    for (const Predictor p : {kLastChange, kAdvection}) {
      if (!predictors[p]) continue;
      map_elements(count, [values = samples.predictors[p], last = samples.predictors[kLastValue]](Index i)
                              INSITU_LAMBDA { values[i] -= last[i]; });
    }
    samples.residuals = next;
    const double population = double(transform.class_sizes[frequency_class]) / count;
    const ClassWeights previous = weights_[frequency_class];
    double best_bits = population * samples.evaluate(previous);
    ClassWeights candidate = previous;
    for (int iteration = 0; iteration < kMaxIterations; ++iteration) {
      const auto changes = find_changes(samples, predictors);
      double bits = 0;
      for (int p = 0; p < kPredictorCount; ++p) {
        candidate[p] = std::clamp(candidate[p] + changes[p], -kMaxWeight, kMaxWeight);
        if (predictors[p])
          bits += kChangeDiscount * 2 * std::bit_width(unsigned(std::abs(candidate[p] - previous[p]) + 1));
      }
      bits += population * samples.evaluate(candidate);
      const bool has_converged = bits > 0.99 * best_bits;
      if (bits < best_bits) {
        best_bits = bits;
        weights_[frequency_class] = candidate;
      }
      if (has_converged) break;
    }
    total_bits += best_bits;
  }
  return total_bits;
}

void PredictionWeights::restore_unused(const PredictionWeights& previous, PredictorSet predictors) {
  for (int frequency_class = 0; frequency_class < kFrequencyClassCount; ++frequency_class) {
    for (int p = 0; p < kPredictorCount; ++p) {
      if (!(predictors >> p & 1)) weights_[frequency_class][p] = previous.weights_[frequency_class][p];
    }
  }
}

template <class Coder>
void PredictionWeights::code(Coder& coder, const PredictionWeights& previous, PredictorSet predictors) {
  for (int frequency_class = 0; frequency_class < kFrequencyClassCount; ++frequency_class) {
    ClassWeights& weights = weights_[frequency_class];
    const ClassWeights before = previous.weights_[frequency_class];
    if (!coder.code_bit(weights != before, kProbabilityOne / 4)) continue;
    for (int p = 0; p < kPredictorCount; ++p) {
      if (predictors >> p & 1)
        weights[p] =
            std::clamp<Index>(Index(before[p]) + code_signed(coder, weights[p] - before[p]), -kMaxWeight, kMaxWeight);
    }
  }
}

template void PredictionWeights::code(SymbolWriter&, const PredictionWeights&, PredictorSet);
template void PredictionWeights::code(SymbolReader&, const PredictionWeights&, PredictorSet);

void PredictionWeights::predict(const TileTransform& transform, const PredictorCoefficients& predictors,
                                float* prediction, float* change, float* residuals) const {
  // An unused predictor has the factor 0 and any finite coefficients.
  PredictorCoefficients sources;
  alignas(64) float factors[kPredictorCount][kLaneCount] = {};
  for (int p = 0; p < kPredictorCount; ++p) {
    sources[p] = predictors[p] ? predictors[p] : predictors[kLastValue];
    for (int c = 0; c < kFrequencyClassCount; ++c)
      factors[p][c] = predictors[p] ? float(weights_[c][p]) / kWeightOne : 0;
  }
  const std::uint8_t* classes = transform.frequency_classes.data();
  const Index size = transform.size;
  run_vectorised([&, sources, classes, size, prediction, change, residuals](auto width) INSITU_LAMBDA {
    // A vector of at least 8 lanes holds one predictor's factors, which a shuffle looks up by class.
    constexpr int kBytes = std::max(int(width()), 32);
    using Vectors = Simd<float, kBytes>;
    using Vector = typename Vectors::Vector;
    using Indices = Simd<std::int32_t, kBytes>;
    Vector tables[kPredictorCount];
    for (int p = 0; p < kPredictorCount; ++p) tables[p] = Vectors::load(factors[p]);
    alignas(64) std::int32_t indices[kChunkSize];
    for (Index chunk = 0; chunk < size; chunk += kChunkSize) {
      const Index count = std::min(kChunkSize, size - chunk);
      for_each_element(ceil_div(count, kLaneCount) * kLaneCount,
                       [&](Index i) INSITU_LAMBDA { indices[i] = classes[chunk + i]; });
      for (Index i = 0; i < count; i += Vectors::lanes) {
        const auto get_factor = [&](int p)
                                    INSITU_LAMBDA { return look_up_lanes(tables[p], Indices::load(indices + i)); };
        const auto load = [&](int p) INSITU_LAMBDA { return Vectors::load(sources[p] + chunk + i); };
        const Vector last = load(kLastValue);
        const Vector sum = (get_factor(kLastChange) * (load(kLastChange) - last) +
                            get_factor(kAdvection) * (load(kAdvection) - last)) +
                           get_factor(kAdvectedResidual) * load(kAdvectedResidual);
        const Vector predicted = sum + get_factor(kLastValue) * last;
        Vectors::store(prediction + chunk + i, predicted);
        if (change) Vectors::store(change + chunk + i, sum);
        if (residuals) Vectors::store(residuals + chunk + i, Vectors::load(residuals + chunk + i) - predicted);
      }
    }
  });
}

}  // namespace insitu
