#include "codec/quality/tile_history.hpp"

#include <tuple>

namespace insitu {

constexpr int kFirstFlowIterations = 3;

template <class Coder>
void TileHeader::code(Coder& coder, const TileHeader& previous) {
  const auto get_tools = [](const TileHeader& header) {
    return std::tuple(header.reduction, header.transform, header.predictors, header.has_fast_coder, header.is_fast,
                      header.has_trellis);
  };
  if (coder.code_bit(get_tools(*this) != get_tools(previous), kProbabilityOne / 8)) {
    reduction = coder.code_bits(reduction, 2);
    transform = TransformKind(std::min<int>(coder.code_bits(int(transform), 2), int(TransformKind::layered)));
    predictors = coder.code_bits(predictors, kPredictorCount);
    is_fast = coder.code_bits(is_fast, 1);
    has_fast_coder = coder.code_bits(has_fast_coder, 1);
    has_trellis = !has_fast_coder || coder.code_bits(has_trellis, 1);
  }
  step_code = std::clamp<Index>(Index(previous.step_code) + code_signed(coder, step_code - previous.step_code), 0,
                                kMaxStepCode);
}

template void TileHeader::code(SymbolWriter&, const TileHeader&);
template void TileHeader::code(SymbolReader&, const TileHeader&);

TileWorkspace& TileWorkspace::get(Index size) {
  thread_local TileWorkspace workspace;
  for (Floats* buffer : {&workspace.prediction, &workspace.coefficients, &workspace.decoded}) {
    reserve_padded(*buffer, size);
  }
  reserve_padded(workspace.multiples, size);
  return workspace;
}

void TileHistory::reset() {
  header = {};
  weights = {};
  model = {};
  correction_model.reset();
  step_count_ = 0;
  domain_.reset();
  flow_ = {};
  activity_.clear();
}

size_t TileHistory::get_byte_count() const {
  return sizeof *this + (steps_[0].size() + steps_[1].size()) * sizeof(float) + activity_.size();
}

void TileHistory::set_domain(std::optional<TransformKind> domain) {
  if (domain == domain_) return;
  for (int index = 0; index < std::min(step_count_, 2); ++index) {
    Floats converted(steps_[index].size());
    if (domain_) {
      TileTransform::get(get_coded_extent(), *domain_)->inverse(steps_[index].data(), converted.data());
      steps_[index].swap(converted);
    }
    if (domain) {
      TileTransform::get(get_coded_extent(), *domain)->forward(steps_[index].data(), converted.data());
      steps_[index].swap(converted);
    }
  }
  domain_ = domain;
}

void TileHistory::set_reduction(int reduction) {
  const Extent old_edges = get_cell_edges();
  const Extent new_edges = insitu::get_cell_edges(extent_, reduction);
  if (new_edges != old_edges) set_domain(std::nullopt);
  header.reduction = reduction;
  if (new_edges == old_edges) return;
  flow_ = {};
  activity_.clear();
  for (int index = 0; index < std::min(step_count_, 2); ++index) {
    Floats points;
    reserve_padded(points, get_volume(extent_));
    const Upsampler upsampler(extent_, old_edges, steps_[index].data());
    for (Index plane = 0; plane < extent_[0]; ++plane) {
      float* target = &points[plane * extent_[1] * extent_[2]];
      const float* values = upsampler.get_rows(plane, {0, extent_[1]}, target);
      if (values != target) std::copy_n(values, extent_[1] * extent_[2], target);
    }
    const Extent counts = get_coded_extent();
    Floats means;
    reserve_padded(means, get_volume(counts));
    for_each_index(make_box(counts), [&, next = means.data()](Index i, Index j, Index k) mutable {
      Box cell;
      for (int axis = 0; const Index position : {i, j, k}) {
        cell[axis] = Span{position * new_edges[axis], (position + 1) * new_edges[axis]} & Span{0, extent_[axis]};
        ++axis;
      }
      for_each_index(cell, [&](Index z, Index y, Index x) { *next += points[(z * extent_[1] + y) * extent_[2] + x]; });
      *next++ /= float(get_volume(get_extent(cell)));
    });
    steps_[index] = std::move(means);
  }
}

void TileHistory::set_tools(const TileHeader& next) {
  if (next.predictors == 0) {
    step_count_ = 0;
    activity_.clear();
  }
  if (next.transform != header.transform) weights = {};
  if (next.transform != header.transform || next.has_fast_coder != header.has_fast_coder) {
    model = {};
    activity_.clear();
  }
  set_domain(next.is_fast ? std::optional(next.transform) : std::nullopt);
  header.transform = next.transform;
  header.is_fast = next.is_fast;
  header.has_trellis = next.has_trellis;
  header.has_fast_coder = next.has_fast_coder;
}

PredictorSet TileHistory::get_available_predictors() const {
  if (step_count_ < 2) return step_count_ == 0 ? 0 : 1u << kLastValue;
  return averaged_count_ > 1 ? kAllPredictors & ~kMotionPredictors : kAllPredictors;
}

FlowField TileHistory::compute_predictors(PredictorSet predictors, TileWorkspace& workspace) const {
  if (!(predictors & kMotionPredictors)) return {};
  const Index size = get_volume(get_coded_extent());
  const float* latest = steps_[0].data();
  const float* earlier = steps_[1].data();
  float* warped = reserve_padded(workspace.warped, size);
  FlowField flow = flow_;
  if (flow.is_empty()) {
    flow = FlowField(get_coded_extent());
    for (int iteration = 0; iteration < kFirstFlowIterations; ++iteration) {
      if (iteration > 0) flow.warp(earlier, warped);
      flow.refine(iteration > 0 ? warped : earlier, latest, get_step(header.step_code) / get_cell_gain());
    }
  }
  if (predictors >> kAdvectedResidual & 1) {
    flow.warp(earlier, warped);
    map_elements(size, [=](Index i) INSITU_LAMBDA { warped[i] = latest[i] - warped[i]; });
    flow.warp(warped, reserve_padded(workspace.warped_residual, size));
  }
  flow.warp(latest, warped);
  return flow;
}

PredictorCoefficients TileHistory::transform_predictors(PredictorSet predictors, const TileTransform& transform,
                                                        TileWorkspace& workspace) const {
  const Floats* sources[] = {&steps_[0], &steps_[1], &workspace.warped, &workspace.warped_residual};
  PredictorCoefficients coefficients{};
  for (int predictor = 0; predictor < kPredictorCount; ++predictor) {
    if (!(predictors >> predictor & 1)) continue;
    coefficients[predictor] = sources[predictor]->data();
    if (header.is_fast) continue;
    float* target = reserve_padded(workspace.predictor_coefficients[predictor], transform.size);
    transform.forward(sources[predictor]->data(), target);
    coefficients[predictor] = target;
  }
  return coefficients;
}

void TileHistory::predict(const TileTransform& transform, const PredictorCoefficients& predictors,
                          const PredictionWeights& new_weights, TileWorkspace& workspace, float* residuals) const {
  if (!predictors[kLastValue]) {
    std::fill_n(workspace.prediction.data(), transform.size, 0.f);
    return;
  }
  float* change = header.has_fast_coder ? nullptr : reserve_padded(workspace.predicted_change, transform.size);
  new_weights.predict(transform, predictors, workspace.prediction.data(), change, residuals);
}

template <class Coder>
void TileHistory::code_multiples(Coder& coder, ContextModel& new_model, const TileTransform& transform, int step_code,
                                 const TileWorkspace* workspace, std::int32_t* multiples) const {
  const std::uint8_t* activity = activity_.empty() ? nullptr : activity_.data();
  if (header.has_fast_coder)
    return code_coefficients_fast(coder, new_model, transform.subbands, activity, header.has_trellis, multiples);
  const TemporalContext temporal{activity, workspace->prediction.data(), workspace->predicted_change.data(),
                                 get_cell_gain() / get_step(step_code)};
  code_coefficients(coder, new_model, transform.subbands, temporal, true, multiples);
}

template void TileHistory::code_multiples(SymbolWriter&, ContextModel&, const TileTransform&, int, const TileWorkspace*,
                                          std::int32_t*) const;
template void TileHistory::code_multiples(SymbolReader&, ContextModel&, const TileTransform&, int, const TileWorkspace*,
                                          std::int32_t*) const;

void TileHistory::dequantize(int step_code, TileWorkspace& workspace) const {
  map_elements(get_volume(get_coded_extent()),
               [coefficients = workspace.coefficients.data(), prediction = workspace.prediction.data(),
                multiples = workspace.multiples.data(), step = get_step(step_code) / get_cell_gain()](Index i)
                   INSITU_LAMBDA { coefficients[i] = prediction[i] + float(multiples[i]) * step; });
}

void TileHistory::push_multiples(const TileHeader& new_header, const std::int32_t* multiples) {
  const Index size = get_volume(get_coded_extent());
  const bool is_first = activity_.empty();
  activity_.resize(size + 2 * kLaneCount);
  (new_header.has_fast_coder ? update_fast_activity : update_activity)(multiples, size, is_first, activity_.data());
  header = new_header;
}

void TileHistory::push(const TileHeader& new_header, FlowField flow, OutputMap output, TileWorkspace& workspace) {
  const Index size = get_volume(get_coded_extent());
  push_multiples(new_header, workspace.multiples.data());
  // Where values return to a mean, as weather does, the earlier step becomes a running mean of the earlier steps.
  const bool averages = !(new_header.predictors & kMotionPredictors) && new_header.predictors >> kLastChange & 1 &&
                        weights.is_mean_reverting();
  averaged_count_ = averages ? std::min(averaged_count_ + 1, 8) : 1;
  if (averages) {
    map_elements(size, [mean = steps_[1].data(), latest = steps_[0].data(), rate = 1.f / averaged_count_](Index i)
                           INSITU_LAMBDA { mean[i] += rate * (latest[i] - mean[i]); });
  } else {
    std::swap(steps_[0], steps_[1]);
  }
  steps_[0].resize(size + 2 * kLaneCount);
  steps_[0].shrink_to_fit();
  if (!new_header.is_fast) {
    map_elements(size, [=, latest = steps_[0].data(), decoded = workspace.decoded.data()](Index i)
                           INSITU_LAMBDA { latest[i] = output.clip(decoded[i]); });
  } else if (workspace.coefficients.size() == steps_[0].size()) {
    steps_[0].swap(workspace.coefficients);
  } else {
    std::copy_n(workspace.coefficients.data(), size, steps_[0].data());
  }
  flow_ = new_header.predictors & kMotionPredictors ? std::move(flow) : FlowField();
  if (!flow_.is_empty())
    flow_.refine(workspace.warped.data(), steps_[0].data(), get_step(new_header.step_code) / get_cell_gain());
  ++step_count_;
}

}  // namespace insitu
