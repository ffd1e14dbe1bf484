// Encoder and decoder run the same loop over the rows, and differ only in how a row is coded. That loop is float32
// arithmetic in a fixed order, without fused multiply-adds or significant subnormals, so both get the same bits on any
// machine. docs/codecs.md specifies it.
#include "codec/transform/tile_coder.hpp"

#include <cmath>

#include "entropy/coefficient_model.hpp"

namespace insitu {
namespace {

namespace model = coefficient_model;

constexpr int kRowPadding = 16;  // Floats around a row buffer: one cache line, which keeps the row aligned.

// The quantiser's rounding offset grows with the expected magnitude. Where zeros are expected, any other index costs
// more bits, so the dead zone is wider.
constexpr float kMinRoundingOffset = 0.25f;
constexpr float kMaxRoundingOffset = 0.40625f;
constexpr float kRoundingOffsetSlope = 0.5f;

constexpr float kKeyframeRowDecay = 0.6875f;  // An unpredicted spectrum falls steeply from row to row.
constexpr float kMagnitudeUpdateWeight = 0.375f;

// A sign, an exponent and a mantissa at bit `Shift` of a word. The rounded quantity is |x| + 2, so small numbers are
// evenly spaced and zero is exact.
template <int ExponentBits, int MantissaBits, int Shift>
struct Minifloat {
  static constexpr int kDroppedBits = 23 - MantissaBits;
  static constexpr int kSignBit = Shift + ExponentBits + MantissaBits;
  static constexpr std::uint32_t kTwo = std::bit_cast<std::uint32_t>(2.0f);
  static constexpr std::uint32_t kMask = (1 << (ExponentBits + MantissaBits)) - 1;

  static INSITU_INLINE std::uint32_t pack(float x) {
    const auto code =
        (std::bit_cast<std::uint32_t>(std::fabs(x) + 2) + (1 << (kDroppedBits - 1)) - kTwo) >> kDroppedBits;
    return std::min(code, kMask) << Shift | std::bit_cast<std::uint32_t>(x) >> 31 << kSignBit;
  }
  static INSITU_INLINE float unpack(std::uint32_t word) {
    const float magnitude = std::bit_cast<float>(((word >> Shift & kMask) << kDroppedBits) + kTwo) - 2;
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | word >> kSignBit << 31);
  }
};
using PackedValue = Minifloat<5, 8, 18>;
using PackedFirstDifference = Minifloat<4, 5, 8>;
using PackedSecondDifference = Minifloat<4, 3, 0>;

// What encoder and decoder both know about a row before it is coded.
template <int Pitch>
struct RowContext {
  int offset;
  int column_count;
  bool has_no_neighbours;  // No other row informs `expected`.
  alignas(64) float predicted[Pitch];
  alignas(64) float expected[Pitch];  // Magnitudes of the quantisation indices.

  // A row whose expected magnitudes sum to less than 1/2 starts with a significance flag. Returns the 16-bit
  // probability that the row is all zeros, or 0 if it has no flag.
  INSITU_INLINE std::uint32_t get_zero_row_probability() const {
    constexpr int kOne = 32768;
    constexpr int kMaxProbability = 65536 - 256;
    int sum = 0;
    for (int k = 0; k < Pitch; ++k) sum += int(std::min(expected[k], 1.0f) * kOne);
    return has_no_neighbours || sum >= kOne / 2 ? 0 : kMaxProbability - sum * 3 / 2;
  }
  INSITU_INLINE void mark_significant() {
    for (int k = 0; k < Pitch; ++k) expected[k] += 0.5f / Pitch;
  }

  // Returns the magnitude that is assumed for the columns left of the first.
  INSITU_INLINE float get_left_padding() const { return has_no_neighbours ? 256.0f : expected[0]; }

  // Returns the context of `column`, from the magnitudes of the two indices before it.
  INSITU_INLINE int get_context(int column, float left, float second_left) const {
    const float left_weight = has_no_neighbours ? 0.5f : 0.09375f;
    return model::get_context(expected[column] * (1 - 1.5f * left_weight) + (left + 0.5f * second_left) * left_weight);
  }
};

// code_row of both row coders fills `indices`, and returns false if the row is flagged as all zeros.
struct RowEncoder {
  const float* coefficients;
  RangeEncoder stream;
  const std::uint32_t* cumulative_frequencies = model::get_cumulative_frequencies();

  template <int Pitch>
  INSITU_INLINE bool code_row(RowContext<Pitch>& row, float* __restrict indices) {
    alignas(64) float padded_magnitudes[kRowPadding + Pitch];
    alignas(64) int table_offsets[Pitch];
    float* magnitudes = padded_magnitudes + kRowPadding;
    const float* values = coefficients + row.offset;
    int magnitude_union = 0;
    for (int k = 0; k < Pitch; ++k) {
      const float rounding = std::min(kMinRoundingOffset + kRoundingOffsetSlope * row.expected[k], kMaxRoundingOffset);
      const float residual = values[k] - row.predicted[k];
      const int magnitude = std::fabs(residual) + rounding;
      magnitudes[k] = magnitude;
      magnitude_union |= magnitude;
      indices[k] = std::copysign(magnitudes[k], residual) + 0.0f;
    }
    if (const std::uint32_t zero_probability = row.get_zero_row_probability()) {
      stream.encode_flag(magnitude_union, zero_probability);
      if (!magnitude_union) return false;
      row.mark_significant();
    }
    magnitudes[-2] = row.get_left_padding();
    magnitudes[-1] = row.get_left_padding();
    int bucket_union = 0;
    for (int k = 0; k < Pitch; ++k) {
      const int bucket = model::get_bucket(magnitudes[k]);
      const int context = row.get_context(k, magnitudes[k - 1], magnitudes[k - 2]);
      table_offsets[k] = context * model::kTablePitch + 2 * bucket - (indices[k] > 0);
      bucket_union |= bucket;
    }
    RangeEncoder out = stream;  // A local copy stays in registers.
    const std::uint32_t* table = cumulative_frequencies;
    const auto encode_symbol = [&](int k) INSITU_LAMBDA {
      const std::uint32_t* interval = table + table_offsets[k];
      out.encode_interval(interval[0], interval[1] - interval[0], model::kProbabilityBits);
    };
    if (bucket_union < model::kDirectBuckets) {
      for (int k = 0; k < row.column_count; ++k) encode_symbol(k);
    } else {
      for (int k = 0; k < row.column_count; ++k) {
        encode_symbol(k);
        const int bucket = model::get_bucket(magnitudes[k]);
        out.encode_bits(int(magnitudes[k]) - model::get_bucket_start(bucket), model::get_raw_bit_count(bucket));
      }
    }
    stream = out;
    return true;
  }
};

struct RowDecoder {
  RangeDecoder stream;
  const std::uint32_t* cumulative_frequencies = model::get_cumulative_frequencies();

  template <int Pitch>
  INSITU_INLINE bool code_row(RowContext<Pitch>& row, float* __restrict indices) {
    std::fill_n(indices, Pitch, 0.0f);
    if (const std::uint32_t zero_probability = row.get_zero_row_probability()) {
      if (!stream.decode_flag(zero_probability)) return false;
      row.mark_significant();
    }
    float left = row.get_left_padding();
    float second_left = left;
    for (int k = 0; k < row.column_count; ++k) {
      const std::uint32_t* table = cumulative_frequencies + row.get_context(k, left, second_left) * model::kTablePitch;
      const int symbol = stream.decode_symbol(table, model::kSymbolCount, model::kProbabilityBits);
      const int bucket = (symbol + 1) / 2;
      int magnitude = bucket;
      if (bucket >= model::kDirectBuckets)
        magnitude = model::get_bucket_start(bucket) + stream.decode_bits(model::get_raw_bit_count(bucket));
      indices[k] = magnitude * (2 * (symbol & 1) - 1);
      second_left = left;
      left = magnitude;
    }
    return true;
  }
};

// Filters the magnitudes of `indices` with [1 2 1] / 4, repeating the ends.
template <int Pitch>
INSITU_INLINE void smooth_magnitudes(const float* indices, int column_count, float* __restrict out) {
  for (int k = 0; k < Pitch; ++k) {
    const float centre = std::fabs(indices[k]);
    const float left = std::fabs(indices[k - 1]);
    const float right = std::fabs(indices[k + 1]);
    out[k] = ((k > 0 ? left : centre) + (k + 1 < column_count ? right : centre)) * 0.25f + centre * 0.5f;
  }
}

template <int Pitch>
INSITU_INLINE void predict_row(const float (*weights)[kTileEdge], const float* values, const float* first_differences,
                               const float* second_differences, float* __restrict out) {
  for (int k = 0; k < Pitch; ++k) {
    const float prediction =
        weights[0][k] * values[k] + weights[1][k] * first_differences[k] + weights[2][k] * second_differences[k];
    out[k] = std::min(std::max(prediction, -TileCoder::kMaxCoefficient), TileCoder::kMaxCoefficient);
  }
}

// Reconstructs a row into `decoded`, and packs its new history from the previous `values` and `first_differences`.
template <int Pitch>
INSITU_INLINE void reconstruct_row(const float* predicted, const float* indices, int frames_since_keyframe,
                                   const float* values, const float* first_differences, float* __restrict decoded,
                                   std::uint32_t* __restrict packed_history) {
  const float has_first_difference = frames_since_keyframe > 0;
  const float has_second_difference = frames_since_keyframe > 1;
  for (int k = 0; k < Pitch; ++k) {
    const float value = predicted[k] + indices[k];
    decoded[k] = value;
    const float first_difference = (value - values[k]) * has_first_difference;
    const float second_difference = (first_difference - first_differences[k]) * has_second_difference;
    packed_history[k] = PackedValue::pack(value) | PackedFirstDifference::pack(first_difference) |
                        PackedSecondDifference::pack(second_difference);
  }
}

}  // namespace

void TileCoder::Scratch::reserve(const TileShape& shape) {
  if (decoded.size() >= size_t(shape.size())) return;
  decoded = Floats(shape.size());
  magnitudes = decoded;
  history.fill(decoded);
  output_words.resize(2 * shape.size() + TemporalPredictor::kMaxSymbolCount + 3);
}

// Converts the history to units of this frame's quantiser step. A keyframe resets the state instead.
void TileCoder::unpack_history(int frames_since_keyframe, float step_ratio, CoefficientHistory& history) {
  if (frames_since_keyframe == 0) {
    predictor_.reset();
    packed_history_.resize(shape_.size());
    running_magnitudes_.resize(tracks_magnitudes_ ? shape_.size() : 0);
    return;
  }
  run_vectorised([&](auto) INSITU_LAMBDA {
    const std::uint32_t* __restrict packed = packed_history_.data();
    float* __restrict values = history[0].data();
    float* __restrict first_differences = history[1].data();
    float* __restrict second_differences = history[2].data();
    const float scale = step_ratio;
    const int size = shape_.size();
    for (int offset = 0; offset < size; ++offset) {
      values[offset] = PackedValue::unpack(packed[offset]) * scale;
      first_differences[offset] = PackedFirstDifference::unpack(packed[offset]) * scale;
      second_differences[offset] = PackedSecondDifference::unpack(packed[offset]) * scale;
    }
  });
}

template <int Pitch, class RowCoder>
INSITU_INLINE void TileCoder::code_rows(int frames_since_keyframe, float step_ratio, Scratch& scratch,
                                        RowCoder& row_coder) {
  const TileShape shape = shape_;
  TemporalPredictor::WeightTable weight_table;
  if (frames_since_keyframe > 0) predictor_.fill_weight_table(weight_table);
  float* magnitudes = scratch.magnitudes.data();
  float* running_magnitudes = running_magnitudes_.data();
  const float* values = scratch.history[0].data();
  const float* first_differences = scratch.history[1].data();
  const float* second_differences = scratch.history[2].data();
  alignas(64) float padded_indices[kRowPadding + Pitch + kRowPadding] = {};
  float* indices = padded_indices + kRowPadding;
  RowContext<Pitch> row{};
  row.column_count = shape.columns;
  for (int i = 0; i < shape.planes; ++i) {
    for (int j = 0; j < shape.rows; ++j) {
      const int offset = shape.get_offset(i, j);
      row.offset = offset;

      // The expected magnitudes are a weighted mean of rows that are already coded, and of earlier frames.
      alignas(64) float row_buffer[Pitch] = {};
      float weight_sum = 0;
      const auto add_neighbour = [&](const float* source, int di, int dj, float weight, float scale) INSITU_LAMBDA {
        if (i + di < 0 || i + di >= shape.planes || j + dj < 0 || j + dj >= shape.rows) return;
        const float* neighbour = source + shape.get_offset(i + di, j + dj);
        for (int k = 0; k < Pitch; ++k) row_buffer[k] += neighbour[k] * (weight * scale);
        weight_sum += weight;
      };
      add_neighbour(magnitudes, -2, 0, 1, 1);
      add_neighbour(magnitudes, 0, -2, 1, 1);
      add_neighbour(magnitudes, -1, -1, 1, 1);
      add_neighbour(magnitudes, -1, 1, 1, 1);
      add_neighbour(magnitudes, -1, 0, 3, 1);
      add_neighbour(magnitudes, 0, -1, 3, 1);
      if (frames_since_keyframe > 1 && tracks_magnitudes_) {
        add_neighbour(running_magnitudes, 0, 0, 4, step_ratio);
        add_neighbour(running_magnitudes, 0, 1, 2, step_ratio);
        add_neighbour(running_magnitudes, 1, 0, 2, step_ratio);
      }
      row.has_no_neighbours = weight_sum == 0;
      const float decay = frames_since_keyframe == 0 ? kKeyframeRowDecay : 1;
      const float normalisation = row.has_no_neighbours ? 0 : decay / weight_sum;
      for (int k = 0; k < Pitch; ++k) row.expected[k] = row_buffer[k] * normalisation;

      if (frames_since_keyframe > 0) {
        predict_row<Pitch>(weight_table.weights[predictor_.get_radial_band(i, j)], values + offset,
                           first_differences + offset, second_differences + offset, row.predicted);
      }
      const bool is_significant = row_coder.code_row(row, indices);
      reconstruct_row<Pitch>(row.predicted, indices, frames_since_keyframe, values + offset, first_differences + offset,
                             &scratch.decoded[offset], &packed_history_[offset]);

      if (is_significant) {
        smooth_magnitudes<Pitch>(indices, shape.columns, row_buffer);
      } else {
        std::fill_n(row_buffer, Pitch, 0.0f);
      }
      for (int k = 0; k < Pitch; ++k) magnitudes[offset + k] = row_buffer[k];
      if (!tracks_magnitudes_) continue;
      const float new_weight = frames_since_keyframe > 1 ? kMagnitudeUpdateWeight : 1;
      const float old_weight = (1 - new_weight) * step_ratio;
      for (int k = 0; k < Pitch; ++k)
        running_magnitudes[offset + k] = running_magnitudes[offset + k] * old_weight + row_buffer[k] * new_weight;
    }
  }
}

template <class RowCoder>
void TileCoder::code_tile(int frames_since_keyframe, float step_ratio, Scratch& scratch, RowCoder& row_coder) {
  run_vectorised([&](auto) INSITU_LAMBDA {
    if (shape_.pitch == 16) {
      code_rows<16>(frames_since_keyframe, step_ratio, scratch, row_coder);
    } else {
      code_rows<32>(frames_since_keyframe, step_ratio, scratch, row_coder);
    }
  });
}

Bytes TileCoder::encode(const float* coefficients, int frames_since_keyframe, float step_ratio, Scratch& scratch) {
  unpack_history(frames_since_keyframe, step_ratio, scratch.history);
  RowEncoder row_encoder{coefficients, RangeEncoder(scratch.output_words.data())};
  if (frames_since_keyframe > 0)
    predictor_.encode(coefficients, scratch.history, frames_since_keyframe, row_encoder.stream);
  code_tile(frames_since_keyframe, step_ratio, scratch, row_encoder);
  return row_encoder.stream.finish();
}

void TileCoder::decode(ByteSpan stream, int frames_since_keyframe, float step_ratio, Scratch& scratch) {
  unpack_history(frames_since_keyframe, step_ratio, scratch.history);
  RowDecoder row_decoder{RangeDecoder(stream)};
  if (frames_since_keyframe > 0) predictor_.decode(row_decoder.stream);
  code_tile(frames_since_keyframe, step_ratio, scratch, row_decoder);
}

}  // namespace insitu
