#include "codec/quality/control/tile_encoder.hpp"

#include "codec/quality/entropy/trellis.hpp"

namespace insitu {
namespace {

constexpr double kLocalErrorFactor = 4;
constexpr int kMaxAttempts = 6;
constexpr double kBudgetAim = 0.96;  // the share of the squared error that the search aims at
// The steps since a keyframe at which the encoder compares its tools.
constexpr int kFirstPredictorTrial = 3;
constexpr int kTrialPhase = 12;
constexpr int kTrialInterval = 16;
// The share of the tolerated squared error that larger cells may take.
constexpr double kReductionShare = 0.4;
constexpr double kReductionHysteresis = 1.5;
constexpr double kBoundedReductionShare = 0.01;

// In a large block, tile groups with more bytes than this use the fast coder, which takes about 6% more.
constexpr Index kMinFastCoderBytes = 1500;
// In a large block, weights are fitted at the first steps after a keyframe, and then once in so many steps.
constexpr int kFitInterval = 4;
constexpr Index kGradientInterval = 8;

}  // namespace

TileEncoder::TileEncoder(const TileRequest& request, const TileGeometry& geometry, TileHistory& history,
                         TilePolicy& policy)
    : request_(request), geometry_(geometry), history_(history), policy_(policy), previous_header_(history.header) {}

// Larger cells are faster, but their error is taken from the quantiser's share.
double TileEncoder::get_reduction_limit() const {
  const double share = request_.output.correction_step > 0 ? kBoundedReductionShare : kReductionShare;
  return share * request_.tolerance * request_.tolerance * get_volume(history_.get_point_extent());
}

void TileEncoder::read_means() {
  thread_local Floats buffer;
  const Extent edges = get_cell_edges(history_.get_point_extent(), policy_.reduction);
  means_ = reserve_padded(buffer, get_volume(get_cell_counts(history_.get_point_extent(), edges)));
  request_.signal.read_means(geometry_.box, edges, request_.normalization, means_);
}

// Leaves the chosen cells' means in `means_`.
void TileEncoder::choose_reduction(bool is_retry) {
  const Extent& extent = history_.get_point_extent();
  const int step_count = history_.get_step_count();
  // Between checks, find_step notices if the cells have become too large.
  const bool is_due =
      is_retry || step_count % 4 == 0 || policy_.reduction_error > kReductionHysteresis * get_reduction_limit();
  if (!is_due && request_.output.correction_step == 0) return read_means();
  // Doubling the cells raises their error manyfold, so larger ones are tried only now and then.
  const bool tries_larger = !is_retry && policy_.reduction_error < get_reduction_limit() / 4 && step_count % 8 == 0;
  policy_.reduction = std::min(policy_.reduction + tries_larger, kMaxReduction);
  for (;; --policy_.reduction) {
    const Extent edges = get_cell_edges(extent, policy_.reduction);
    if (policy_.reduction > 0 && edges == get_cell_edges(extent, policy_.reduction - 1)) continue;
    read_means();
    policy_.reduction_error = 0;
    if (policy_.reduction == 0) return;
    policy_.reduction_error =
        estimate_squared_error(request_.signal, request_.normalization, geometry_.box, {extent, edges, means_});
    const bool is_current = history_.get_step_count() > 0 && policy_.reduction == previous_header_.reduction;
    if (policy_.reduction_error <= get_reduction_limit() * (is_current ? kReductionHysteresis : 1)) return;
  }
}

Index TileEncoder::get_max_sample_count() const { return request_.prefers_speed ? 1 << 12 : 1 << 14; }

void TileEncoder::analyze() {
  choose_reduction(false);
  history_.set_reduction(policy_.reduction);
  transform_ = TileTransform::get(history_.get_coded_extent(), TransformKind::wavelet);
  float* coefficients = TileWorkspace::get(transform_->size).coefficients.data();
  transform_->forward(means_, coefficients);
  policy_.curve =
      DistortionCurve::from_residuals(coefficients, transform_->size, history_.get_cell_gain(), get_max_sample_count())
          .adjust(1, policy_.reduction_error, kMaxStepCode);
  history_.reset();
}

// Codes the step with each transform and no prediction, and keeps the one with the least rate-distortion cost.
// A trial on the residuals would favour the other transform, in which they hold fresh quantisation errors.
void TileEncoder::choose_transform() {
  const float step = get_typical_step();
  double best_cost = INFINITY;
  for (const TransformKind kind : {TransformKind::wavelet, TransformKind::dct, TransformKind::layered}) {
    if (kind == TransformKind::layered && history_.get_coded_extent()[0] == 1) continue;
    const auto transform = TileTransform::get(history_.get_coded_extent(), kind);
    transform->forward(means_, workspace_->coefficients.data());
    quantize_trellis(*transform, workspace_->coefficients.data(), step, workspace_->multiples.data());
    history_.predict(*transform, {}, weights_, *workspace_);
    reconstruct(*transform, request_.typical_step_code);
    const double distortion = sum_elements(transform->size, [=, means = means_, decoded = workspace_->decoded.data(),
                                                             map = request_.output.map](Index i) INSITU_LAMBDA {
      const float difference = (means[i] - map.clip(decoded[i])) * (1 / step);
      return difference * difference;
    });
    SymbolWriter writer(get_word_buffer(transform->size));
    ContextModel model;
    if (header_.has_fast_coder) {
      code_coefficients_fast(writer, model, transform->subbands, nullptr, true, workspace_->multiples.data());
    } else {
      code_coefficients(writer, model, transform->subbands, {}, true, workspace_->multiples.data());
    }
    // A DCT is slower, and predicts local changes less well, so it must win clearly.
    const double cost =
        (distortion / kSquaredStepsPerBit + 8 * writer.finish().size()) * (kind == TransformKind::wavelet ? 1 : 1.03);
    if (cost >= best_cost) continue;
    best_cost = cost;
    policy_.transform = kind;
  }
}

// Drops the predictors that save too few bits for their time. `residuals_` holds the coefficients.
void TileEncoder::choose_predictors() {
  const auto estimate_bits = [&](PredictorSet set, PredictionWeights& weights) {
    PredictorCoefficients subset = predictors_;
    for (int predictor = 0; predictor < kPredictorCount; ++predictor) {
      if (!(set >> predictor & 1)) subset[predictor] = nullptr;
    }
    return std::pair(weights.fit(*transform_, subset, residuals_, get_typical_step()), subset);
  };
  double bits = estimate_bits(header_.predictors, weights_).first;
  const std::pair<PredictorSet, double> candidates[] = {{1u << kAdvectedResidual, 1.04}, {kMotionPredictors, 1.03}};
  for (const auto& [dropped, max_growth] : candidates) {
    PredictionWeights weights = weights_;
    const auto [new_bits, subset] = estimate_bits(header_.predictors & ~dropped, weights);
    if (new_bits > max_growth * bits) continue;
    header_.predictors &= ~dropped;
    predictors_ = subset;
    weights_ = weights;
    bits = new_bits;
  }
  policy_.predictors = header_.predictors;
}

// Another try with smaller cells must start from the history that the decoder has.
void TileEncoder::preserve_history() {
  if (policy_.reduction > 0 && !original_history_) original_history_ = history_;
}

// In a large block, only tile groups with few cells get the slow tools.
void TileEncoder::choose_profile() {
  const Index size = get_volume(history_.get_coded_extent());
  header_.is_fast = request_.prefers_speed && size * 4 > get_volume(history_.get_point_extent());
  // A change of coder discards what the old one has learned, so it is rare.
  const int step_count = history_.get_step_count();
  if (policy_.payload_bytes < 0) {
    policy_.has_fast_coder = header_.is_fast;
  } else if (step_count % 8 == 2) {
    policy_.has_fast_coder = policy_.payload_bytes > kMinFastCoderBytes * (policy_.has_fast_coder ? 0.8 : 1.2);
  }
  header_.has_fast_coder = request_.prefers_speed && policy_.has_fast_coder;
}

// Leaves the prediction in the workspace, and the coefficients less the prediction in `residuals_`.
void TileEncoder::prepare(bool tries_transforms) {
  const int step_count = history_.get_step_count();
  if (policy_.reduction != history_.header.reduction) preserve_history();
  history_.set_reduction(policy_.reduction);
  const Index size = get_volume(history_.get_coded_extent());
  workspace_ = &TileWorkspace::get(size);
  header_ = history_.header;
  choose_profile();
  const bool is_probe =
      !header_.is_fast && (step_count == kFirstPredictorTrial || step_count % kTrialInterval == kTrialPhase);
  header_.predictors = history_.get_available_predictors() & (is_probe ? kAllPredictors : policy_.predictors);
  if (header_.is_fast) header_.predictors &= ~kMotionPredictors;
  if (tries_transforms && (step_count == 0 || step_count == kTrialPhase)) choose_transform();
  header_.transform = policy_.transform;
  const bool keeps_tools =
      header_.transform == previous_header_.transform && header_.is_fast == previous_header_.is_fast &&
      header_.reduction == previous_header_.reduction && header_.has_fast_coder == previous_header_.has_fast_coder;
  if (!keeps_tools) preserve_history();
  history_.set_tools(header_);
  flow_ = history_.compute_predictors(header_.predictors, *workspace_);
  transform_ = TileTransform::get(history_.get_coded_extent(), header_.transform);
  thread_local Floats buffer;
  residuals_ = reserve_padded(buffer, size);
  transform_->forward(means_, residuals_);
  predictors_ = history_.transform_predictors(header_.predictors, *transform_, *workspace_);
  weights_ = history_.weights;
  const bool is_fit_due =
      !request_.prefers_speed || !keeps_tools || step_count <= kFitInterval || step_count % kFitInterval == 0;
  if (header_.predictors && is_fit_due) weights_.fit(*transform_, predictors_, residuals_, get_typical_step());
  if (is_probe) choose_predictors();
  weights_.restore_unused(history_.weights, header_.predictors);
  history_.predict(*transform_, predictors_, weights_, *workspace_, residuals_);
}

void TileEncoder::reconstruct(const TileTransform& transform, int step_code) {
  history_.dequantize(step_code, *workspace_);
  transform.inverse(workspace_->coefficients.data(), workspace_->decoded.data());
}

const Upsampler& TileEncoder::upsample_decoded() {
  return upsampler_.emplace(history_.get_point_extent(), history_.get_cell_edges(), workspace_->decoded.data());
}

void TileEncoder::quantize(int step_code) {
  header_.step_code = step_code;
  quantize_trellis(*transform_, residuals_, get_step(step_code) / history_.get_cell_gain(),
                   workspace_->multiples.data());
  reconstruct(*transform_, step_code);
}

// Searches for the step at which this tile group and the others would use up the budget together.
// Returns false if no step will do with these cells.
bool TileEncoder::find_step(const ErrorBudget& budget) {
  const DistortionCurve histogram =
      DistortionCurve::from_residuals(residuals_, transform_->size, history_.get_cell_gain(), get_max_sample_count());
  const double local_limit = kLocalErrorFactor * request_.tolerance;
  const int min_code = get_step_code(request_.tolerance / 64);
  const bool is_last = budget.is_last();
  const double max_error = budget.max_error;
  const double min_share = request_.prefers_speed ? 0.85 : kBudgetAim * kBudgetAim;  // of the last one's budget
  int accepted_code = min_code - 1;                              // the greatest that has met both limits
  int rejected_code = get_step_code(2048 * request_.tolerance);  // the least that has missed one
  const auto solve = [&] {
    policy_.curve = histogram.adjust(policy_.calibration, policy_.reduction_error, policy_.max_step_code);
    DistortionCurve total = policy_.curve;
    total.add(budget.other_groups);
    // The other tile groups' curves are a step old, so they cannot force a much finer step than usual.
    const int shared_code = std::max(total.find_step_code(kBudgetAim * budget.squared_error),
                                     is_last ? 0 : request_.typical_step_code - kStepCodesPerOctave);
    const int code = std::min(
        {shared_code, policy_.curve.find_step_code(kBudgetAim * max_error), policy_.max_step_code, rejected_code - 1});
    return std::max(code, min_code);
  };
  for (int attempt = 1, code = solve();; ++attempt) {
    quantize(code);
    error = measure_error(request_.signal, request_.normalization, geometry_, upsample_decoded(), request_.output.map,
                          true, local_limit);
    if (code == accepted_code) return true;
    const double expected = histogram.evaluate(code);
    if (policy_.reduction > 0 && error.squared_error > 2.5 * get_reduction_limit() + 2 * expected) return false;
    policy_.reduction_error = std::min(policy_.reduction_error, error.squared_error);
    if (expected > 0)
      policy_.calibration = std::clamp((error.squared_error - policy_.reduction_error) / expected, 1.0 / 64, 64.0);
    // The local error is about in proportion to the step, up to the step beyond which all residuals become zeros.
    const double headroom = std::clamp(std::log2(local_limit / error.local_rms), -4.0, 8.0);
    const int last_effective_code =
        headroom < 0 ? std::min(code, histogram.find_step_code(0.999 * expected) + 1) : code;
    policy_.max_step_code =
        std::clamp(last_effective_code + int(std::floor(kStepCodesPerOctave * headroom)) - 1, 0, kMaxStepCode);
    const bool is_accepted = headroom >= 0 && error.squared_error <= max_error;
    if (!is_accepted) {
      if (code == min_code || (policy_.reduction > 0 && attempt > kMaxAttempts / 2 && accepted_code < min_code))
        return false;
      rejected_code = code;
      const int next_code = std::max(solve() - std::max(attempt - 2, 0) * attempt, min_code);
      if (accepted_code < min_code || next_code > accepted_code) {
        code = attempt < kMaxAttempts || accepted_code < min_code ? next_code : accepted_code;
      } else {
        code = attempt < kMaxAttempts ? (accepted_code + rejected_code) / 2 : accepted_code;
      }
      continue;
    }
    accepted_code = code;
    const int next_code = solve();
    const bool is_close = is_last
                              ? error.squared_error > min_share * max_error || next_code <= code + (headroom < 0.25) * 4
                              : std::abs(next_code - code) <= kStepCodesPerOctave / 3;
    // Once all multiples are zeros, a coarser step changes nothing.
    const bool is_saturated = next_code > code && histogram.evaluate(next_code) <= expected;
    if (is_close || is_saturated || attempt >= kMaxAttempts) return true;
    if (next_code < code) accepted_code = min_code - 1;
    code = next_code;
  }
}

TilePayload TileEncoder::write_payload(OutputSettings output) {
  return insitu::write_payload({header_, weights_, workspace_->multiples.data(), output, corrections_},
                               previous_header_, history_, workspace_);
}

Bytes TileEncoder::finish(TilePayload payload, OutputSettings output) {
  gradients = sample_errors(request_.signal, request_.normalization, geometry_.box, *upsampler_, output.map,
                            request_.seed, request_.prefers_speed ? kGradientInterval : 1, request_.sink);
  policy_.payload_bytes = payload.bytes.size();
  history_.model = payload.model;
  history_.correction_model = payload.correction_model;
  history_.weights = weights_;
  history_.push(header_, std::move(flow_), output.map, *workspace_);
  return std::move(payload.bytes);
}

Bytes TileEncoder::encode_within_budget(const ErrorBudget& budget, bool tries_transforms) {
  choose_reduction(false);
  prepare(tries_transforms);
  while (!find_step(budget)) {
    if (policy_.reduction == 0) throw UnreachableTolerance();
    policy_ = {.reduction = policy_.reduction - 1, .transform = policy_.transform, .curve = {}};
    if (original_history_) history_ = *original_history_;
    choose_reduction(true);
    prepare(false);
  }
  if (error.value_count == 0) {
    history_.reset();
    return {};
  }
  OutputSettings output = request_.output;
  output.map.sum_correction = error.sum_correction;
  return finish(write_payload(output), output);
}

// Sets `corrections_` so that each counted value is within the tolerance.
void TileEncoder::find_corrections() {
  const auto [plane_count, row_count, length] = history_.get_point_extent();
  thread_local Floats buffer;
  const Index strip_rows = std::clamp<Index>(1024 / length, 1, row_count);
  float* truth = reserve_padded(buffer, 2 * (strip_rows * length + kLaneCount));
  const Upsampler& decoded = upsample_decoded();
  for (Index plane = 0; plane < plane_count; ++plane) {
    for (Index row = 0; row < row_count; row += strip_rows) {
      const Span rows{row, std::min(row + strip_rows, row_count)};
      request_.signal.read_values(get_strip(geometry_.box, plane, rows), request_.normalization, truth);
      const float* values = decoded.get_rows(plane, rows, truth + strip_rows * length + kLaneCount);
      map_elements(rows.size() * length,
                   [=, map = request_.output.map, bound = float(request_.tolerance),
                    scale = 0.5f / request_.output.correction_step,
                    corrections = corrections_ + (plane * row_count + row) * length](Index i) INSITU_LAMBDA {
                     const float difference = truth[i] - map.clip(values[i]);
                     const float magnitude = std::abs(difference) > bound ? std::abs(difference) * scale + 0.5f : 0;
                     corrections[i] = (difference < 0 ? -2 : 2) * std::int32_t(magnitude);
                   });
    }
  }
}

// A coarser step leaves more values to correct. The best ratio of step to bound is searched for now and then.
Bytes TileEncoder::encode_within_bound(bool tries_transforms) {
  constexpr double kSearchFactor = 1.25;
  constexpr double kFinerPreference = 1.02;
  thread_local std::vector<std::int32_t> buffer;
  corrections_ = reserve_padded(buffer, get_volume(history_.get_point_extent()));
  choose_reduction(false);
  prepare(tries_transforms);
  double tried_ratio = 0;
  const auto try_ratio = [&](double ratio) {
    tried_ratio = ratio;
    quantize(get_step_code(ratio * request_.tolerance));
    find_corrections();
    return write_payload(request_.output);
  };
  double& ratio = policy_.step_over_bound;
  TilePayload best = try_ratio(ratio);
  const int step_count = history_.get_step_count();
  if (tries_transforms && (request_.is_first || step_count % 8 == 4)) {
    for (const double factor : {1 / kSearchFactor, kSearchFactor}) {
      const double first_ratio = ratio;
      // A finer step also predicts later steps better.
      const double preference = factor < 1 ? kFinerPreference : 1 / kFinerPreference;
      while (ratio * factor > 0.25 && ratio * factor < 16) {
        TilePayload attempt = try_ratio(ratio * factor);
        if (attempt.bytes.size() >= preference * best.bytes.size()) break;
        best = std::move(attempt);
        ratio = tried_ratio;
        if (!request_.is_first) break;
      }
      if (ratio != first_ratio) break;
    }
    if (tried_ratio != ratio) {
      quantize(get_step_code(ratio * request_.tolerance));
      find_corrections();
    }
  }
  merge_corrections(history_, request_.output, corrections_, *workspace_);
  error = measure_error(request_.signal, request_.normalization, geometry_, upsample_decoded(), request_.output.map,
                        false, INFINITY);
  return finish(std::move(best), request_.output);
}

}  // namespace insitu
