#include "codec/quality/device/device_encoder.hpp"

#include "codec/quality/device/digit_records.hpp"
#include "core/parallel.hpp"

namespace insitu::device {
namespace {

static_assert(kSketchSumCount == RowSketch::kMaxSumCount);

constexpr double kStepOverBound = 1;  // under a pointwise bound
constexpr Index kPointsPerInitialRecord = 256;
constexpr Index kMinRecordCapacity = 256;

template <class T>
T* get_pointer(const DeviceBuffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

// Queues the upload of `values` to a buffer that it adds to `buffers`.
template <class T>
T* upload_values(Backend& backend, std::span<const T> values, std::vector<DeviceBuffer>& buffers) {
  if (values.empty()) return nullptr;
  T* data = get_pointer<T>(buffers.emplace_back(backend.allocate(values.size_bytes(), MemoryKind::device)));
  backend.copy(data, values.data(), values.size_bytes());
  return data;
}

FieldInput upload_input(Backend& backend, const EncoderInput& input, Normalization normalization,
                        std::vector<DeviceBuffer>& buffers) {
  const auto upload_mask = [&](const Bitmask& mask) {
    return BitGrid{upload_values<std::uint64_t>(backend, mask.words, buffers), mask.extent[1], mask.words_per_row};
  };
  Bitmask constant_cells;
  for (const ConstantRegion& region : input.metadata.constant_regions) {
    if (!constant_cells) constant_cells = Bitmask(region.cells.extent);
    std::ranges::transform(constant_cells.words, region.cells.words, constant_cells.words.begin(), std::bit_or());
  }
  FieldInput result{input.values,
                    input.is_double,
                    input.stride,
                    normalization,
                    input.level_map,
                    upload_mask(input.metadata.masked_values.mask),
                    upload_mask(constant_cells),
                    {},
                    {}};
  for (int axis = 0; axis < 3; ++axis) {
    result.cell_scale[axis] = input.axes[axis].scale;
    result.cell_phase[axis] = input.axes[axis].block.begin % input.axes[axis].scale;
  }
  return result;
}

// Returns `count` multiples from the `span` of `records`, padded, in `buffer`.
std::int32_t* unpack_records(std::span<const DigitRecord> records, Span span, Index count,
                             std::vector<std::int32_t>& buffer) {
  std::int32_t* multiples = reserve_padded(buffer, count);
  std::fill_n(multiples, count + 2 * kLaneCount, 0);
  unpack_multiples(records.subspan(span.begin, span.size()), multiples);
  return multiples;
}

}  // namespace

Counters& get_counters() {
  static Counters counters;
  return counters;
}

std::optional<QualityReport> Encoder::encode(const EncoderInput& input, const QualityTarget& target, Index step,
                                             bool is_keyframe, ByteWriter& output, BlockSketch* sketch) {
  // A history is of no use on another GPU.
  const int device_index = input.device ? input.device->index : -1;
  if (device_index != device_index_) *this = Encoder(block_, global_extent_);
  device_index_ = device_index;
  try {
    if (const auto report = encode_on_backend(input, target, step, is_keyframe, output, sketch)) return report;
  } catch (const DeviceMemoryError&) {
  }
  ++get_counters().fallback_count;
  return std::nullopt;
}

RateSearch Encoder::start_search(const FieldJob& job, Index value_count) const {
  if (job.is_pointwise()) {
    const int code = get_step_code(kStepOverBound * job.tolerance);
    return {INFINITY, code, code, code, 1};
  }
  const SearchStart start = search_starts_[job.resets].value_or(
      search_starts_[true].value_or(SearchStart{2 * kStepCodesPerOctave, 1.f / kStepCodesPerOctave}));
  const int min_code = get_step_code(job.tolerance / 8);
  const int max_code = get_step_code(job.tolerance * 256);
  return {job.tolerance * job.tolerance * value_count, min_code, max_code,
          std::clamp(get_step_code(job.tolerance) + start.step_offset, min_code, max_code), start.slope};
}

Encoder::Download Encoder::allocate_download(Backend& backend) const {
  const size_t tile_count = geometries_.size();
  const size_t results_offset = record_capacity_ * sizeof(DigitRecord);
  const size_t progress_offset = results_offset + tile_count * sizeof(TileResult);
  const size_t sketches_offset = progress_offset + sizeof(FieldProgress);
  const DeviceBuffer buffer =
      backend.allocate(sketches_offset + tile_count * kSketchSumCount * sizeof(float), MemoryKind::pinned);
  return {buffer,
          reinterpret_cast<FieldProgress*>(buffer.get() + progress_offset),
          {reinterpret_cast<TileResult*>(buffer.get() + results_offset), tile_count},
          reinterpret_cast<float*>(buffer.get() + sketches_offset),
          {get_pointer<DigitRecord>(buffer), size_t(record_capacity_)}};
}

// Completes `job`, and runs all rounds of `search`. The step's history goes to `history`.
Encoder::Download Encoder::run_kernels(Backend& backend, const EncoderInput& input, FieldJob job,
                                       const RateSearch& search, History& history) const {
  const Download download = allocate_download(backend);
  history = {backend.allocate(download.results.size_bytes(), MemoryKind::device),
             backend.allocate(tables_->history_size * sizeof(float), MemoryKind::device)};
  std::vector<DeviceBuffer> buffers;
  job.input = upload_input(backend, input, normalization_, buffers);
  const int executor_count = std::min<Index>(backend.get_executor_count(), geometries_.size());
  const bool has_exempt_points = job.input.mask.words || job.input.constant_cells.words;
  const std::vector<Workspace> workspaces = tables_->allocate_workspaces(backend, executor_count, has_exempt_points,
                                                                         job.is_pointwise(), buffers.emplace_back());
  job.workspaces = upload_values<Workspace>(backend, workspaces, buffers);
  const FieldProgress progress{search, 0};
  job.progress = upload_values<FieldProgress>(backend, {&progress, 1}, buffers);
  job.tiles = tables_->tiles;
  job.previous_results = get_pointer<TileResult>(history_.results);
  job.previous_coefficients = get_pointer<float>(history_.coefficients);
  job.results = get_pointer<TileResult>(history.results);
  job.coefficients = get_pointer<float>(history.coefficients);
  job.records = download.records;
  job.sketches = download.sketches;

  const int round_count = job.is_pointwise() ? 1 : RateSearch::kMaxRoundCount;
  for (int round = 0; round < round_count; ++round) backend.queue_round(job, executor_count);
  backend.copy(download.results.data(), job.results, download.results.size_bytes());
  backend.copy(download.progress, job.progress, sizeof(FieldProgress));
  backend.synchronize();
  return download;
}

Bytes Encoder::write_tile(size_t tile, const FieldJob& job, const Download& download) {
  const TileResult& result = download.results[tile];
  FastTileWriter& writer = tile_writers_[tile];
  if (job.resets || result.error.value_count == 0) writer.reset();
  if (result.error.value_count == 0) return {};
  const Extent extent = get_extent(geometries_[tile].box);
  const Index cell_count = get_volume(get_cell_counts(extent, get_cell_edges(extent, result.reduction)));
  thread_local std::vector<std::int32_t> multiple_buffer;
  thread_local std::vector<std::int32_t> correction_buffer;
  std::int32_t* multiples = unpack_records(download.records, result.multiple_records, cell_count, multiple_buffer);
  std::int32_t* corrections = job.is_pointwise() ? unpack_records(download.records, result.correction_records,
                                                                  get_volume(extent), correction_buffer)
                                                 : nullptr;
  TileHeader header;
  header.reduction = result.reduction;
  header.predictors = result.is_predicted << kLastValue;
  header.step_code = result.step_code;
  header.is_fast = true;
  header.has_trellis = true;
  PredictionWeights weights;
  for (int frequency_class = 0; frequency_class < kClassCount; ++frequency_class)
    weights.set_weight(frequency_class, kLastValue, result.weights.get(frequency_class));
  OutputSettings output = job.output;
  output.map.sum_correction = result.error.sum_correction;
  return writer.write(header, weights, multiples, output, corrections);
}

std::optional<QualityReport> Encoder::encode_on_backend(const EncoderInput& input, const QualityTarget& target,
                                                        Index step, bool is_keyframe, ByteWriter& output,
                                                        BlockSketch* sketch) {
  const std::unique_ptr<Backend> backend = make_backend(input.device);
  if (!tables_) {
    for (const Box& box : split_into_tile_groups(get_extent(block_))) {
      geometries_.push_back(get_tile_geometry(box, block_, global_extent_));
      tile_writers_.emplace_back(get_extent(box));
    }
    tables_ = std::make_shared<FieldTables>(*backend, geometries_);
    record_capacity_ = get_volume(get_extent(block_)) / kPointsPerInitialRecord + kMinRecordCapacity;
  }
  const bool continues = history_.results && !is_keyframe;
  const FieldStep field_step(input.metadata.header.range, target,
                             continues ? std::optional(normalization_) : std::nullopt);
  normalization_ = field_step.normalization;
  FieldJob job{};
  job.resets = field_step.resets;
  job.tolerance = field_step.tolerance;
  job.output = field_step.output;
  job.step = step;

  const RateSearch first_search = start_search(job, target.value_count);
  History history;
  Download download = run_kernels(*backend, input, job, first_search, history);
  if (const Index record_count = download.progress->record_count; record_count > record_capacity_) {
    // The kernels are deterministic, so they give the same count again.
    record_capacity_ = record_count + record_count / 2;
    history = {};
    download = run_kernels(*backend, input, job, first_search, history);
  }
  const RateSearch& search = download.progress->search;
  if (!search.is_met || std::ranges::any_of(download.results, &TileResult::has_failed)) return std::nullopt;
  history_ = std::move(history);
  if (!job.is_pointwise()) search_starts_[job.resets] = {search.step_code - get_step_code(job.tolerance), search.slope};
  ++get_counters().field_count;
  get_counters().round_count += search.round;

  std::vector<Bytes> payloads(geometries_.size());
  run_parallel(payloads.size(), [&](Index tile) {
    payloads[tile] = write_tile(tile, job, download);
    const TileResult& result = download.results[tile];
    if (sketch && result.error.value_count > 0)
      sketch->get_sketch(tile).assign(download.sketches + tile * kSketchSumCount, result.sampled_error.squared_error);
  });
  field_step.write(payloads, output);
  ErrorTotals totals(input.level_map ? Normalization{0, input.level_map->get_unit()} : normalization_);
  for (const TileResult& result : download.results) totals.add(result.error, result.sampled_error.gradients);
  return totals.get_report();
}

}  // namespace insitu::device
