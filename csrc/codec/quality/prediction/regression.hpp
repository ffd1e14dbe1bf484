// Temporal prediction of coefficients: for each frequency class, a linear regression on several predictors.
#pragma once

#include "codec/quality/entropy/symbol_coder.hpp"
#include "codec/quality/transform/tile_transform.hpp"

namespace insitu {

// Predictors are made from the last two decoded steps, x1 being the latest, and the warp W by the optical flow.
enum Predictor {
  kLastValue,         // x1
  kLastChange,        // x2 - x1
  kAdvection,         // W x1 - x1
  kAdvectedResidual,  // W (x1 - W x2)
  kPredictorCount
};

using PredictorSet = unsigned;  // bit p stands for Predictor p

// Each predictor's coefficients, or null if it is not in use. The term - x1 is not yet subtracted.
using PredictorCoefficients = std::array<const float*, kPredictorCount>;

class PredictionWeights {
 public:
  PredictionWeights();

  // `weight` is in 32nds.
  void set_weight(int frequency_class, Predictor predictor, int weight) {
    weights_[frequency_class][predictor] = weight;
  }

  // Refits the weights to `target`, in the classes where that saves more bits than the change costs.
  // Returns an estimate of the bits that the residuals take at the quantiser's `step`.
  double fit(const TileTransform& transform, const PredictorCoefficients& predictors, const float* target, float step);

  // Takes the weights of all but `predictors` from `previous`, since a payload cannot change those.
  void restore_unused(const PredictionWeights& previous, PredictorSet predictors);

  // Writes these weights as changes from `previous`, or reads them.
  template <class Coder>
  void code(Coder& coder, const PredictionWeights& previous, PredictorSet predictors);

  // Writes the prediction. Unless they are null, its part that is not the last value's goes to `change`, and it is
  // subtracted from `residuals`.
  void predict(const TileTransform& transform, const PredictorCoefficients& predictors, float* prediction,
               float* change, float* residuals) const;

  // Whether most classes draw the prediction back towards the earlier step.
  bool is_mean_reverting() const;

 private:
  using ClassWeights = std::array<std::int16_t, kPredictorCount>;

  std::array<ClassWeights, kFrequencyClassCount> weights_{};
};

}  // namespace insitu
