// Encodes one tile group at one step: it chooses the cell size, the predictors, the transform and the step.
#pragma once

#include "codec/quality/control/distortion_curve.hpp"
#include "codec/quality/error/tile_sampling.hpp"
#include "codec/quality/tile_payload.hpp"

namespace insitu {

// Rounding alone exceeds the tolerance.
struct UnreachableTolerance : std::runtime_error {
  UnreachableTolerance() : std::runtime_error("no quantiser step meets the tolerance") {}
};

// What the encoder alone remembers of a tile group. It outlasts keyframes, and no payload depends on it to decode.
struct TilePolicy {
  int reduction = kMaxReduction;
  TransformKind transform = TransformKind::wavelet;
  PredictorSet predictors = kAllPredictors;
  double reduction_error = 0;        // the sum of squared errors that the cell size alone causes
  double calibration = 1;            // the measured quantisation error over the histogram's
  int max_step_code = kMaxStepCode;  // that keeps the local error within its limit
  DistortionCurve curve;             // expected at the next step
  double step_over_bound = 1;
  Index payload_bytes = -1;  // of the last step, or -1
  bool has_fast_coder = false;
};

// What is the same for all tile groups of a field at one step, in normalised units.
struct TileRequest {
  const Signal& signal;
  Normalization normalization;
  OutputSettings output;
  double tolerance;  // of the RMS error, or of each value's error if there are pointwise corrections
  int typical_step_code;
  bool is_first;  // the encoder has seen no earlier step
  bool prefers_speed;
  std::uint64_t seed;  // of the sample of rows
  const ErrorRowSink& sink;
};

// A tile group's share of the field's error.
struct ErrorBudget {
  double squared_error;          // that is left for this tile group and the others
  DistortionCurve other_groups;  // their expected error
  double max_error;              // that this one may take

  bool is_last() const { return max_error == squared_error; }
};

class TileEncoder {
 public:
  TileEncoder(const TileRequest& request, const TileGeometry& geometry, TileHistory& history, TilePolicy& policy);

  // Sets the policy's cell size and expected error without coding anything.
  void analyze();
  // Each returns the payload, and advances the history. With `tries_transforms`, the transforms may be compared.
  Bytes encode_within_budget(const ErrorBudget& budget, bool tries_transforms);
  Bytes encode_within_bound(bool tries_transforms);

  // Of the encoded step.
  TileError error{};
  GradientSums gradients;

 private:
  double get_reduction_limit() const;
  void choose_reduction(bool is_retry);
  void read_means();
  void choose_transform();
  void choose_predictors();
  void preserve_history();
  void prepare(bool tries_transforms);
  void choose_profile();
  Index get_max_sample_count() const;
  void quantize(int step_code);
  bool find_step(const ErrorBudget& budget);
  void find_corrections();
  void reconstruct(const TileTransform& transform, int step_code);
  TilePayload write_payload(OutputSettings output);
  Bytes finish(TilePayload payload, OutputSettings output);
  float get_typical_step() const { return get_step(request_.typical_step_code) / history_.get_cell_gain(); }
  // The result lasts until another Upsampler is made.
  const Upsampler& upsample_decoded();

  const TileRequest request_;
  const TileGeometry geometry_;
  TileHistory& history_;
  TilePolicy& policy_;
  const TileHeader previous_header_;
  std::optional<TileHistory> original_history_;
  TileHeader header_;
  TileWorkspace* workspace_ = nullptr;
  std::shared_ptr<const TileTransform> transform_;
  std::optional<Upsampler> upsampler_;
  FlowField flow_;
  PredictorCoefficients predictors_{};
  PredictionWeights weights_;
  float* means_ = nullptr;
  float* residuals_ = nullptr;
  std::int32_t* corrections_ = nullptr;
};

}  // namespace insitu
