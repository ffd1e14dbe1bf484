// What the encoder and the decoder of one tile group both keep between steps, and the steps that both take with it.
#pragma once

#include <optional>

#include "codec/quality/entropy/coefficient_coder.hpp"
#include "codec/quality/entropy/fast_coder.hpp"
#include "codec/quality/prediction/motion.hpp"
#include "codec/quality/prediction/regression.hpp"
#include "codec/quality/signal/signal.hpp"
#include "codec/quality/step_code.hpp"
#include "codec/quality/transform/upsampler.hpp"

namespace insitu {

constexpr PredictorSet kAllPredictors = (1u << kPredictorCount) - 1;
constexpr PredictorSet kMotionPredictors = 1u << kAdvection | 1u << kAdvectedResidual;

// The choices that start a tile group's payload.
struct TileHeader {
  int reduction = 0;
  TransformKind transform = TransformKind::wavelet;
  PredictorSet predictors = 0;
  int step_code = kMaxStepCode / 2;
  // The fast profile keeps earlier steps as coefficients, so it transforms only the current one, and has no motion.
  bool is_fast = false;
  bool has_fast_coder = false;
  bool has_trellis = true;  // Only the fast coder may do without.

  // Writes or reads this header, as changes from `previous`.
  template <class Coder>
  void code(Coder& coder, const TileHeader& previous);
};

// The buffers of the tile group in progress, which all tile groups of a thread share. All are padded.
struct TileWorkspace {
  // Returns this thread's, with room for `size` values.
  static TileWorkspace& get(Index size);

  Floats warped;
  Floats warped_residual;
  std::array<Floats, kPredictorCount> predictor_coefficients;
  Floats prediction;
  Floats predicted_change;
  Floats coefficients;
  Floats decoded;
  std::vector<std::int32_t> multiples;
};

class TileHistory {
 public:
  explicit TileHistory(const Extent& extent) : extent_(extent) {}

  // Forgets all earlier steps.
  void reset();
  // A step starts with these two, in this order. The first resamples the earlier steps to another cell size. The second
  // drops or converts what does not fit the transform, the profile and the predictors of `next`.
  void set_reduction(int reduction);
  void set_tools(const TileHeader& next);

  // Returns roughly how much memory this holds.
  size_t get_byte_count() const;
  const Extent& get_point_extent() const { return extent_; }
  int get_step_count() const { return step_count_; }
  PredictorSet get_available_predictors() const;
  Extent get_cell_edges() const { return insitu::get_cell_edges(extent_, header.reduction); }
  Extent get_coded_extent() const { return get_cell_counts(extent_, get_cell_edges()); }
  // The factor from the values' units to those in which the squared errors of cells add up to those of points.
  float get_cell_gain() const { return std::sqrt(float(get_volume(get_cell_edges()))); }

  // Computes `predictors` from the earlier steps, and returns the flow that goes with them.
  FlowField compute_predictors(PredictorSet predictors, TileWorkspace& workspace) const;
  PredictorCoefficients transform_predictors(PredictorSet predictors, const TileTransform& transform,
                                             TileWorkspace& workspace) const;
  // Computes the workspace's prediction from `weights`, and subtracts it from `residuals` unless that is null.
  void predict(const TileTransform& transform, const PredictorCoefficients& predictors,
               const PredictionWeights& weights, TileWorkspace& workspace, float* residuals = nullptr) const;
  // Writes or reads `multiples` at `step_code` with `new_model`. Only the fast coder needs no `workspace`.
  template <class Coder>
  void code_multiples(Coder& coder, ContextModel& new_model, const TileTransform& transform, int step_code,
                      const TileWorkspace* workspace, std::int32_t* multiples) const;
  // Turns the workspace's prediction and multiples into its coefficients.
  void dequantize(int step_code, TileWorkspace& workspace) const;
  // Makes the workspace's decoded cell means, or in the fast profile its coefficients, the latest step.
  void push(const TileHeader& new_header, FlowField flow, OutputMap output, TileWorkspace& workspace);
  // The part of `push` that entropy coding depends on.
  void push_multiples(const TileHeader& new_header, const std::int32_t* multiples);

  TileHeader header;  // the latest step's
  PredictionWeights weights;
  ContextModel model;
  std::optional<ContextModel> correction_model;

 private:
  // Converts the earlier steps to coefficients of `domain`, or to cell means if it is empty.
  void set_domain(std::optional<TransformKind> domain);

  Extent extent_;
  std::optional<TransformKind> domain_;
  int step_count_ = 0;
  int averaged_count_ = 1;       // how many steps the earlier one is a mean of
  std::array<Floats, 2> steps_;  // latest first
  FlowField flow_;
  std::vector<std::uint8_t> activity_;
};

}  // namespace insitu
