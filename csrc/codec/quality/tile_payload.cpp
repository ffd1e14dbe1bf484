#include "codec/quality/tile_payload.hpp"

namespace insitu {

namespace {

constexpr std::int32_t kHasDataProbability = kProbabilityOne - kProbabilityOne / 256;

// Writes or reads what follows the coefficients: the sum's correction, or `corrections` for each point.
template <class Coder>
void code_corrections(Coder& coder, const TileHistory& history, std::optional<ContextModel>& model,
                      OutputSettings& output, std::int32_t* corrections) {
  if (output.correction_step > 0) {
    if (!model) model.emplace();
    const Subband points{0, history.get_point_extent()};
    if (history.header.has_fast_coder)
      return code_coefficients_fast(coder, *model, {&points, 1}, nullptr, false, corrections);
    code_coefficients(coder, *model, {&points, 1}, {}, false, corrections);
    return;
  }
  std::int32_t& correction = output.map.sum_correction;
  const std::uint32_t magnitude = std::abs(correction);
  const int bit_count = std::min<int>(coder.code_bits(std::bit_width(magnitude), 5), 27);
  if (bit_count == 0) return;
  const std::int32_t coded = 1 << (bit_count - 1) | code_wide_bits(coder, magnitude, bit_count - 1);
  correction = coder.code_bits(correction < 0, 1) ? -coded : coded;
}

// It overwrites the workspace's coefficients and decoded values.
void compute_innovation(const TileTransform& transform, const FlowField& flow, float step, TileWorkspace& workspace,
                        Floats& innovation) {
  float* coefficients = workspace.coefficients.data();
  map_elements(transform.size, [=, multiples = workspace.multiples.data()](Index i)
                                   INSITU_LAMBDA { coefficients[i] = float(multiples[i]) * step; });
  float* target = reserve_padded(innovation, transform.size);
  transform.inverse(coefficients, flow.is_empty() ? target : workspace.decoded.data());
  if (!flow.is_empty()) flow.get_reversed().warp(workspace.decoded.data(), target);
}

}  // namespace

std::uint32_t* get_word_buffer(Index value_count) {
  // A value takes at most about 100 bits. Pages that are never written take no memory.
  thread_local std::unique_ptr<std::uint32_t[]> words;
  thread_local Index capacity = 0;
  if (const Index required = 8 * value_count + 1024; required > capacity) {
    words = std::make_unique_for_overwrite<std::uint32_t[]>(required);
    capacity = required;
  }
  return words.get();
}

TilePayload write_payload(const TileContents& contents, const TileHeader& previous_header, const TileHistory& history,
                          const TileWorkspace* workspace) {
  TilePayload payload{{}, history.model, history.correction_model};
  SymbolWriter writer(get_word_buffer(get_volume(history.get_point_extent())));
  writer.code_bit(true, kHasDataProbability);
  TileHeader header = contents.header;
  header.code(writer, previous_header);
  if (header.predictors) PredictionWeights(contents.weights).code(writer, history.weights, header.predictors);
  // A writer leaves the arrays' values as they are.
  history.code_multiples(writer, payload.model, *TileTransform::get(history.get_coded_extent(), header.transform),
                         header.step_code, workspace, const_cast<std::int32_t*>(contents.multiples));
  OutputSettings output = contents.output;
  code_corrections(writer, history, payload.correction_model, output, const_cast<std::int32_t*>(contents.corrections));
  payload.bytes = writer.finish();
  return payload;
}

Bytes FastTileWriter::write(TileHeader header, const PredictionWeights& weights, const std::int32_t* multiples,
                            OutputSettings output, const std::int32_t* corrections) {
  header.is_fast = true;
  header.has_fast_coder = true;
  const TileHeader previous_header = history_.header;
  history_.set_reduction(header.reduction);
  history_.set_tools(header);
  TilePayload payload =
      write_payload({header, weights, multiples, output, corrections}, previous_header, history_, nullptr);
  history_.model = payload.model;
  history_.correction_model = payload.correction_model;
  if (header.predictors) history_.weights = weights;
  history_.push_multiples(header, multiples);
  return std::move(payload.bytes);
}

bool merge_corrections(const TileHistory& history, const OutputSettings& output, const std::int32_t* corrections,
                       TileWorkspace& workspace) {
  if (output.correction_step == 0 || history.header.is_fast || history.get_coded_extent() != history.get_point_extent())
    return false;
  map_elements(get_volume(history.get_point_extent()), [=, values = workspace.decoded.data()](Index i) INSITU_LAMBDA {
    values[i] = output.map.clip(values[i]) + float(corrections[i]) * output.correction_step;
  });
  return true;
}

void decode_tile(ByteSpan payload, TileHistory& history, OutputSettings output, DecodedTile* tile, Floats* innovation) {
  if (innovation) innovation->clear();
  const Extent extent = history.get_point_extent();
  SymbolReader reader(payload);
  if (!reader.code_bit(false, kHasDataProbability)) {
    history.reset();
    if (tile) *tile = {extent, {1, 1, 1}, {}, output, {}};
    return;
  }
  TileHeader header = history.header;
  header.code(reader, history.header);
  const PredictorSet allowed = history.get_available_predictors() & ~(header.is_fast * kMotionPredictors);
  if (header.predictors & ~allowed || (header.predictors && !(header.predictors >> kLastValue & 1))) {
    throw CorruptRecordError("tile group predictors " + std::to_string(header.predictors) + " are invalid after " +
                             std::to_string(history.get_step_count()) + " steps");
  }
  history.set_reduction(header.reduction);
  history.set_tools(header);
  const auto transform = TileTransform::get(history.get_coded_extent(), header.transform);
  TileWorkspace& workspace = TileWorkspace::get(transform->size);
  FlowField flow = history.compute_predictors(header.predictors, workspace);
  const PredictorCoefficients predictors = history.transform_predictors(header.predictors, *transform, workspace);
  if (header.predictors) history.weights.code(reader, PredictionWeights(history.weights), header.predictors);
  history.predict(*transform, predictors, history.weights, workspace);
  history.code_multiples(reader, history.model, *transform, header.step_code, &workspace, workspace.multiples.data());
  thread_local std::vector<std::int32_t> correction_buffer;
  std::int32_t* corrections = reserve_padded(correction_buffer, output.correction_step > 0 ? get_volume(extent) : 0);
  code_corrections(reader, history, history.correction_model, output, corrections);
  if (innovation && header.predictors)
    compute_innovation(*transform, flow, get_step(header.step_code) / history.get_cell_gain(), workspace, *innovation);
  history.dequantize(header.step_code, workspace);
  if (!header.is_fast) transform->inverse(workspace.coefficients.data(), workspace.decoded.data());
  const bool has_corrections =
      !merge_corrections(history, output, corrections, workspace) && output.correction_step > 0;
  if (tile) {
    tile->extent = extent;
    tile->cell_edges = history.get_cell_edges();
    tile->output = output;
    tile->corrections.assign(corrections, corrections + has_corrections * get_volume(extent));
    tile->means.resize(transform->size + 2 * kLaneCount);
    if (header.is_fast) {
      transform->inverse(workspace.coefficients.data(), tile->means.data());
    } else {
      std::copy_n(workspace.decoded.data(), transform->size, tile->means.data());
    }
  }
  history.push(header, std::move(flow), output.map, workspace);
}

}  // namespace insitu
