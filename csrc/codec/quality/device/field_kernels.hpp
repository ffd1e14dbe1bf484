// The two kernels of a round: one codes every tile group at the search's step, and the other updates the search.
#pragma once

#include "codec/quality/device/digit_records.hpp"
#include "codec/quality/device/tile_input.hpp"
#include "codec/quality/device/tile_measurement.hpp"
#include "codec/quality/device/tile_prediction.hpp"
#include "codec/quality/device/tile_trellis.hpp"

namespace insitu::device {

template <class Executor>
class TileKernel {
 public:
  INSITU_KERNEL TileKernel(Executor executor, const FieldJob& job, const Workspace& workspace, int tile_index)
      : executor_(executor),
        job_(job),
        workspace_(workspace),
        tile_(job.tiles[tile_index]),
        previous_(job.previous_results ? job.previous_results + tile_index : nullptr),
        stored_result_(job.results + tile_index),
        tolerance_code_(get_step_code(job.tolerance)) {}

  INSITU_KERNEL void encode() {
    values_ = load_tile(executor_, job_.input, tile_, workspace_);
    // A later round continues from the choices of the one before.
    const bool is_first_round = job_.progress->search.round == 0;
    const TileResult* start = is_first_round ? previous_ : stored_result_;
    result_.reduction = start ? start->reduction : kMaxReduction;
    result_.max_step_offset = start ? start->max_step_offset : kMaxStepCode;
    // Other cells restart the prediction, so larger ones are tried only when it restarts anyway.
    if (is_first_round && job_.resets && result_.reduction < kMaxReduction) ++result_.reduction;
    choose_reduction(is_first_round && (job_.resets || job_.is_pointwise() || job_.step % 4 == 0));
    prepare();
    if (job_.is_pointwise()) {
      quantize(job_.progress->search.step_code);
      correct_values();
    } else {
      while (!find_step()) {
        result_.has_failed = result_.reduction == 0;
        if (result_.has_failed) break;
        --result_.reduction;
        result_.max_step_offset = kMaxStepCode;
        choose_reduction(true);
        prepare();
      }
    }
    finish();
  }

 private:
  // Shares of the tolerated squared error: that larger cells may take by an estimate, and by the measured error.
  static constexpr double kReductionShare = 0.4;
  static constexpr double kBoundedReductionShare = 0.01;
  static constexpr double kMaxReductionShare = 0.75;
  static constexpr double kReductionHysteresis = 1.5;
  static constexpr double kMaxQuantizedError = 0.6;  // of a coefficient, in squared steps
  static constexpr double kLocalErrorFactor = 4;
  static constexpr int kMaxReducedAttempts = 4;

  INSITU_SHARED const CellPlan& get_cells() const { return tile_.cells[result_.reduction]; }
  INSITU_SHARED bool continues_history() const {
    return !job_.resets && previous_->reduction == result_.reduction && previous_->error.value_count > 0;
  }

  // Leaves the cells' means in the workspace. With `checks_error`, it first shrinks cells whose error is too large.
  INSITU_KERNEL void choose_reduction(bool checks_error) {
    const double share = job_.is_pointwise() ? kBoundedReductionShare : kReductionShare;
    for (;; --result_.reduction) {
      const int cell_count = get_size(get_cells().counts);
      if (result_.reduction > 0 && cell_count == get_size(tile_.cells[result_.reduction - 1].counts)) continue;
      average_cells(executor_, values_, tile_.extent, get_cells(), workspace_);
      if (!checks_error || result_.reduction == 0) return;
      const DecodedTile interpolated = upsample_tile(executor_, tile_.extent, get_cells(), workspace_);
      const double error = estimate_mean_squared_error(executor_, tile_.extent, interpolated, workspace_.truth);
      if (error <= share * job_.tolerance * job_.tolerance * (continues_history() ? kReductionHysteresis : 1)) return;
    }
  }

  // Turns the workspace's means into residuals.
  INSITU_KERNEL void prepare() {
    const CellPlan& cells = get_cells();
    transform_tile<true>(executor_, cells, workspace_);
    result_.is_predicted = continues_history();
    prediction_ = {nullptr, cells.frequency_classes, {}};
    if (result_.is_predicted) {
      prediction_ = {job_.previous_coefficients + tile_.history_offset, cells.frequency_classes, previous_->weights};
      const float step = get_step(get_first_step_code()) / cells.gain;
      prediction_.weights = fit_weights(executor_, cells, prediction_, workspace_.coefficients, step);
    }
    result_.weights = prediction_.weights;
    const float max_residual = compute_residuals(executor_, get_size(cells.counts), prediction_, workspace_);
    zero_code_ = get_step_code(max_residual * cells.gain / kMinSignificant) + 1;
  }

  INSITU_SHARED int get_min_step_code() const { return get_step_code(job_.tolerance / 64); }
  INSITU_SHARED int get_first_step_code() const {
    return std::max(std::min(job_.progress->search.step_code, tolerance_code_ + result_.max_step_offset),
                    get_min_step_code());
  }

  INSITU_KERNEL void quantize(int step_code) {
    const CellPlan& cells = get_cells();
    const float step = get_step(step_code) / cells.gain;
    result_.step_code = step_code;
    result_.effective_step_code = std::min(step_code, zero_code_);
    quantize_tile(executor_, cells, step, workspace_);
    dequantize_tile(executor_, get_size(cells.counts), prediction_, step, workspace_,
                    job_.coefficients + tile_.history_offset);
    transform_tile<false>(executor_, cells, workspace_);
    decoded_ = upsample_tile(executor_, tile_.extent, cells, workspace_);
  }

  // Lowers the search's step until the local error is within its limit. Returns false if these cells are too large.
  INSITU_KERNEL bool find_step() {
    int code = get_first_step_code();
    for (int attempt = 1;; ++attempt) {
      quantize(code);
      result_.error = measure_tile(executor_, tile_, decoded_, output_map_, true, workspace_);
      const TileError& error = result_.error;
      const double step = get_step(code);
      const double max_error = kMaxReductionShare * job_.tolerance * job_.tolerance * error.value_count +
                               kMaxQuantizedError * step * step * get_size(get_cells().counts);
      if (result_.reduction > 0 && error.squared_error > max_error) return false;
      // The local error is about in proportion to the step.
      const double limit = kLocalErrorFactor * job_.tolerance;
      const float headroom = approximate_log2(float(limit / std::clamp(error.local_rms, limit / 16, limit * 16)));
      const bool is_accepted = error.local_rms <= limit;
      const int max_code = (is_accepted ? code : result_.effective_step_code) + int(kStepCodesPerOctave * headroom) - 2;
      result_.max_step_offset = (is_accepted ? std::max(max_code, code) : max_code) - tolerance_code_;
      if (is_accepted) return true;
      if (code == get_min_step_code() || (result_.reduction > 0 && attempt == kMaxReducedAttempts)) return false;
      code = std::max(max_code - (attempt - 1) * attempt * 2, get_min_step_code());
    }
  }

  // Sets the workspace's `corrections` so that each counted value is within the tolerance, and measures the result.
  INSITU_KERNEL void correct_values() {
    float* corrected = workspace_.residuals;
    const DecodedTile decoded = decoded_;
    const OutputSettings output = job_.output;
    const float bound = job_.tolerance;
    const float* truth = workspace_.truth;
    std::int32_t* corrections = workspace_.corrections;
    executor_.for_each(get_size(tile_.extent), [=](int index) {
      const int plane = index / decoded.plane_size;
      const float value = output.map.clip(decoded(plane, index - plane * decoded.plane_size));
      const float difference = truth[index] - value;
      const float magnitude =
          std::abs(difference) > bound ? std::abs(difference) * (0.5f / output.correction_step) + 0.5f : 0;
      const std::int32_t correction = (difference < 0 ? -2 : 2) * std::int32_t(magnitude);
      corrections[index] = correction;
      corrected[index] = output.map.clip(value + float(correction) * output.correction_step);
    });
    decoded_ = {corrected, nullptr, decoded.plane_size};
    if (job_.input.level_map) {
      expand_levels(executor_, job_.input, tile_, workspace_.truth, corrected);
      output_map_ = {-1, 1};
    }
    result_.error = measure_tile(executor_, tile_, decoded_, output_map_, false, workspace_);
  }

  INSITU_KERNEL void finish() {
    if (result_.error.value_count > 0) {
      output_map_.sum_correction = result_.error.sum_correction;
      float* sketch_sums = job_.sketches + (stored_result_ - job_.results) * kSketchSumCount;
      result_.sampled_error =
          sample_tile_errors(executor_, job_, tile_.extent, decoded_, output_map_, workspace_, sketch_sums);
      Counter* cursor = workspace_.record_cursor;
      result_.multiple_records =
          pack_multiples(executor_, job_, workspace_.multiples, get_size(get_cells().counts), cursor);
      if (job_.is_pointwise())
        result_.correction_records =
            pack_multiples(executor_, job_, workspace_.corrections, get_size(tile_.extent), cursor);
    }
    executor_.for_each(1, [this](int) { *stored_result_ = result_; });
  }

  const Executor executor_;
  const FieldJob& job_;
  const Workspace& workspace_;
  const TilePlan& tile_;
  const TileResult* const previous_;
  TileResult* const stored_result_;
  const int tolerance_code_;
  const float* values_ = nullptr;
  Prediction prediction_{};
  int zero_code_ = 0;  // From this step code up, all multiples are zeros.
  DecodedTile decoded_{};
  OutputMap output_map_ = job_.output.map;  // of `decoded_`
  TileResult result_{};
};

// Codes the share of the tile groups of executor `executor_index` out of `executor_count`, unless the search has ended.
template <class Executor>
INSITU_KERNEL void encode_tiles(Executor executor, const FieldJob& job, int executor_index, int executor_count) {
  if (job.progress->search.is_done) return;
  for (int tile_index = executor_index; tile_index < int(job.tiles.size()); tile_index += executor_count)
    TileKernel<Executor>(executor, job, job.workspaces[executor_index], tile_index).encode();
}

// Ends a round, and prepares the next if there is one. A single executor runs it.
template <class Executor>
INSITU_KERNEL void update_search(Executor executor, const FieldJob& job) {
  FieldProgress* progress = job.progress;
  RateSearch search = progress->search;
  if (search.is_done) return;
  const TileResult* results = job.results;
  const auto get_error = [=](int tile) { return std::array{results[tile].error.squared_error}; };
  const auto get_step_code = [=](int tile) { return std::array{double(results[tile].effective_step_code)}; };
  const double squared_error = executor.reduce(job.tiles.size(), get_error, Add())[0];
  search.update(squared_error, executor.reduce(job.tiles.size(), get_step_code, Maximum())[0]);
  executor.for_each(1, [=](int) {
    progress->search = search;
    if (!search.is_done) progress->record_count = 0;
  });
}

}  // namespace insitu::device
