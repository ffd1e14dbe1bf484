#include "codec/quality/entropy/coefficient_coder.hpp"

#include <cmath>

#include "codec/quality/entropy/magnitude_rows.hpp"
#include "codec/quality/entropy/trellis.hpp"

namespace insitu {
namespace {

constexpr float kActivityFloor = 0x1p-5f;
constexpr int kMaxSignFeature = 3;
constexpr float kMinSignRate = 0.002f;

INSITU_INLINE float expand_activity(std::uint8_t code) {
  return std::bit_cast<float>((std::int32_t(code) << 20) + std::bit_cast<std::int32_t>(kActivityFloor)) -
         kActivityFloor;
}

template <class Coder>
class SubbandCoder {
 public:
  SubbandCoder(Coder coder, ContextModel& model, std::span<const Subband> subbands, const TemporalContext& temporal,
               bool has_trellis, std::int32_t* multiples, MagnitudeRows& rows, Floats& buffer)
      : coder(coder),
        model_(model),
        subbands_(subbands),
        temporal_(temporal),
        has_trellis_(has_trellis),
        multiples_(multiples),
        rows_(rows),
        pitch_(rows.get_max_pitch() + kLaneCount) {
    buffer.assign((kMagnitudeFeatureCount + 9) * pitch_, 0);
    features_ = buffer.data();
    expected_ = features_ + kMagnitudeFeatureCount * pitch_;
    earlier_rows_ = expected_ + pitch_;
    magnitudes_ = earlier_rows_ + pitch_ + kLaneCount;
    signed_row_ = magnitudes_ + pitch_;
    sign_features_ = signed_row_ + pitch_;
    for (int lane = 0; lane < kLaneCount; ++lane) next_indices_[lane] = lane;
  }

  INSITU_INLINE void code_all() {
    bool was_nonzero = true;
    for (index_ = 0; index_ < std::ssize(subbands_); ++index_) {
      const Subband& subband = subbands_[index_];
      const Index size = get_volume(subband.extent);
      const bool is_active = temporal_.activity && has_nonzero(temporal_.activity + subband.offset, size);
      was_nonzero = code_flag(coder, !Coder::kIsReader && has_nonzero(multiples_ + subband.offset, size),
                              model_.subband_flags[2 * is_active + was_nonzero]);
      if (!was_nonzero) continue;
      for (Index i = 0; i < subband.extent[0]; ++i) {
        has_earlier_rows_ = false;
        for (Index j = 0; j < subband.extent[1]; ++j) code_row(subband, i, j);
      }
    }
  }

  Coder coder;

 private:
  using Row = MagnitudeRows::Row;

  struct Neighbourhood {
    Row above, behind, behind_below, parent;
    std::array<Row, 3> siblings;
  };

  template <class T>
  static INSITU_INLINE bool has_nonzero(const T* values, Index count) {
    T any = 0;
    for (Index index = 0; index < count; ++index) any |= values[index];
    return any != 0;
  }

  // A missing row is replaced by one that exists, so the weights need not know of the subband's edges.
  INSITU_INLINE Neighbourhood find_neighbours(const Subband& subband, Index i, Index j) const {
    Neighbourhood rows;
    rows.above = j > 0 ? rows_.get(index_, i, j - 1) : i > 0 ? rows_.get(index_, i - 1, j) : rows_.get_zeros();
    rows.behind = i > 0 ? rows_.get(index_, i - 1, j) : rows.above;
    rows.behind_below = i > 0 ? rows_.get(index_, i - 1, j + 1) : j > 1 ? rows_.get(index_, i, j - 2) : rows.above;
    rows.parent = rows_.get_zeros();
    if (subband.parent >= 0) {
      const Extent& parent = subbands_[subband.parent].extent;
      rows.parent =
          rows_.get(subband.parent, i >> (parent[0] < subband.extent[0]), j >> (parent[1] < subband.extent[1]));
    }
    const size_t sibling_count = subband.siblings.size();
    for (size_t n = 0; n < rows.siblings.size(); ++n) {
      rows.siblings[n] = n < sibling_count ? rows_.get(subband.siblings[n], i, j)
                         : n               ? rows.siblings[n - 1]
                                           : rows_.get_zeros();
    }
    return rows;
  }

  INSITU_INLINE float* get_feature(int feature) const { return features_ + feature * pitch_; }

  INSITU_INLINE void compute_features(const Subband& subband, const Neighbourhood& rows, Index first, Index i,
                                      Index j) {
    const int length = subband.extent[2];
    const float memory = has_earlier_rows_ ? 0.7f : 0;
    const Row behind_above = i > 0 && j > 0 ? rows_.get(index_, i - 1, j - 1) : rows.behind_below;
    const Row second_behind = i > 1 ? rows_.get(index_, i - 2, j) : rows.behind_below;
    float* features = features_;
    float* earlier_rows = earlier_rows_;
    const Index pitch = pitch_;
    for_each_padded(length, [&](Index k) INSITU_LAMBDA {
      const float above_sides = rows.above.sides[k];
      const float newest =
          0.25f * ((rows.above.centre[k] + above_sides) + (rows.behind_below.sides[k] + second_behind.centre[k]));
      earlier_rows[k] = memory * earlier_rows[k] + (1 - memory) * newest;
      features[kAbove * pitch + k] = rows.above.centre[k];
      features[kAboveSides * pitch + k] = above_sides;
      features[kBehind * pitch + k] = rows.behind.centre[k];
      features[kBehindSides * pitch + k] =
          0.5f * rows.behind.sides[k] + 0.25f * (rows.behind_below.centre[k] + behind_above.centre[k]);
      float siblings = 0;
#pragma GCC unroll 3
      for (const Row& sibling : rows.siblings) siblings += sibling.centre[k] + sibling.sides[k];
      features[kSiblings * pitch + k] = siblings * (1.f / 6);
      features[kBias * pitch + k] = 1;
    });
    has_earlier_rows_ = true;
    earlier_rows[-1] = earlier_rows[0];
    earlier_rows[length] = earlier_rows[length - 1];
    for_each_padded(length, [=](Index k) INSITU_LAMBDA {
      features[kEarlierRows * pitch + k] = (1.f / 3) * (earlier_rows[k - 1] + earlier_rows[k] + earlier_rows[k + 1]);
    });
    float* parent = get_feature(kParent);
    if (subband.parent >= 0 && subbands_[subband.parent].extent[2] < length) {
      for_each_padded((length + 1) / 2, [&](Index k) INSITU_LAMBDA {
        parent[2 * k] = parent[2 * k + 1] = 0.5f * (rows.parent.centre[k] + rows.parent.sides[k]);
      });
    } else {
      for_each_padded(
          length, [&](Index k) INSITU_LAMBDA { parent[k] = 0.5f * (rows.parent.centre[k] + rows.parent.sides[k]); });
    }
    if (!temporal_.activity) return;
    const std::uint8_t* activity = temporal_.activity + first;
    const std::uint8_t* below = activity + (j + 1 < subband.extent[1]) * length;
    const std::uint8_t* ahead =
        i + 1 < subband.extent[0] ? activity + subband.extent[1] * length : activity - (j > 0) * length;
    const float* prediction = temporal_.prediction + first;
    const float* change = temporal_.predicted_change + first;
    const float inverse_step = temporal_.inverse_step;
    for_each_padded(length, [=](Index k) INSITU_LAMBDA {
      features[kActivity * pitch + k] = expand_activity(activity[k]);
      features[kActivitySides * pitch + k] =
          (1.f / 3) * (expand_activity(activity[k + 1]) + expand_activity(below[k]) + expand_activity(ahead[k]));
      features[kPredictedChange * pitch + k] = compress(std::abs(change[k]) * inverse_step);
      features[kPrediction * pitch + k] = compress(std::abs(prediction[k]) * inverse_step);
    });
  }

  // Grows linearly at first, and then logarithmically.
  static INSITU_INLINE float compress(float value) {
    return float(std::bit_cast<std::int32_t>(1 + min_value(value, 1e9f)) - std::bit_cast<std::int32_t>(1.f)) * 0x1p-23f;
  }

  INSITU_INLINE void code_row(const Subband& subband, Index i, Index j) {
    const int length = subband.extent[2];
    const Index row_index = i * subband.extent[1] + j;
    const Index first = subband.offset + row_index * length;
    const Neighbourhood rows = find_neighbours(subband, i, j);
    const bool is_quiet = rows.above.is_zero && rows.behind.is_zero && rows.behind_below.is_zero;
    if (is_quiet && !(temporal_.activity && has_nonzero(temporal_.activity + first, length))) {
      const int context = 2 * !rows.parent.is_zero + !(rows.siblings[0].is_zero && rows.siblings[2].is_zero);
      if (!code_flag(coder, !Coder::kIsReader && has_nonzero(multiples_ + first, length), model_.row_flags[context])) {
        has_earlier_rows_ = false;
        return;
      }
      missing_mass_ = 1;
    } else {
      missing_mass_ = 0;
    }
    compute_features(subband, rows, first, i, j);
    const int row_class = row_index == 0             ? 3
                          : subband.orientation == 0 ? (i == 0 || j == 0)
                                                     : std::min(subband.level, 2);
    MagnitudeWeights& weights = model_.magnitude_weights[temporal_.activity != nullptr][row_class];
    const auto values = weights.values;
    const float boost = missing_mass_ / length;
    for_each_padded(length, [&](Index k) INSITU_LAMBDA {
      float sum = boost;
#pragma GCC unroll 16
      for (int feature = 0; feature < kLeft; ++feature) sum += values[feature] * get_feature(feature)[k];
      expected_[k] = k < length ? sum : 0;
      magnitudes_[k] = 0;
      signed_row_[k] = 0;
    });
    has_sign_features_ = false;
    // Before the row's start, the row above stands in for the left neighbours.
    magnitudes_[-1] = magnitudes_[-2] = 0.5f * (rows.above.centre[0] + rows.behind.centre[0]);
    bool is_nonzero = false;
    for (int begin = 0; begin < length; begin += kLaneCount) {
      is_nonzero |= code_segment(subband, values, first, i, j, begin, std::min(begin + kLaneCount, length));
    }
    ++weights.row_count;
    if (weights.row_count < 256 || weights.row_count % (weights.row_count < 2048 ? 4 : 16) == 0)
      fit_weights(weights, length);
    if (!is_nonzero) return;
    magnitudes_[-1] = magnitudes_[0];
    magnitudes_[length] = magnitudes_[length + 1] = magnitudes_[length - 1];
    rows_.store(index_, row_index, magnitudes_);
  }

  INSITU_INLINE bool code_segment(const Subband& subband, const std::array<float, kMagnitudeFeatureCount>& weights,
                                  Index first, Index i, Index j, int begin, int end) {
    float left = magnitudes_[begin - 1];
    float second_left = magnitudes_[begin - 2];
    const float total =
        add_lanes(expected_ + begin) + weights[kLeft] * left + weights[kSecondLeft] * (left + second_left);
    float gain = 1;
    if (total < 4) {
      const bool is_nonzero = !Coder::kIsReader && has_nonzero(multiples_ + first + begin, end - begin);
      if (!code_flag(coder, is_nonzero, model_.segment_flags[get_half_octave(total)])) return false;
      gain = 1 + 1.5f / (total + 0x1p-10f);
    }
    bool is_nonzero = false;
    for (int k = begin; k < end; ++k) {
      const Index index = first + k;
      const int lane = index % kLaneCount;
      const int state = kStateAfterZeros[states_[lane]][(index - next_indices_[lane]) / kLaneCount % 4];
      const int is_odd = state & has_trellis_;
      const float expected = (expected_[k] + weights[kSecondLeft] * second_left + weights[kLeft] * left) * gain;
      const std::int32_t magnitude =
          code_magnitude(coder, model_, (std::abs(multiples_[index]) + is_odd) / 2, expected, is_odd);
      second_left = left;
      left = 0;
      if (magnitude == 0) continue;
      const std::int32_t multiple = 2 * magnitude - is_odd;
      left = magnitudes_[k] = multiple;
      multiples_[index] = (1 - 2 * code_sign(subband, first, i, j, k)) * multiple;
      signed_row_[k] = multiples_[index];
      states_[lane] = kNextTrellisState[state][magnitude % 2];
      next_indices_[lane] = index + kLaneCount;
      is_nonzero = true;
      gain = 1;
    }
    return is_nonzero;
  }

  // Computes the features of a row's signs that do not depend on the row itself. Missing neighbours count as 0.
  INSITU_INLINE void compute_sign_features(const Subband& subband, Index first, Index i, Index j) {
    const int length = subband.extent[2];
    const Index plane = subband.extent[1] * length;
    const auto copy_row = [&](int feature, bool exists, Index distance) INSITU_LAMBDA {
      float* target = sign_features_ + feature * pitch_;
      const std::int32_t* source = multiples_ + first - exists * distance;
      const std::int32_t limit = exists * kMaxSignFeature;
      for_each_padded(length,
                      [=](Index k) INSITU_LAMBDA { target[k] = float(std::min(std::max(source[k], -limit), limit)); });
      target[-1] = target[length] = 0;
    };
    copy_row(0, j > 0, length);
    copy_row(1, i > 0, plane);
    copy_row(2, j > 1, 2 * length);
    copy_row(3, i > 0 && j > 0, plane + length);
    has_sign_features_ = true;
  }

  // Returns whether the multiple at `k` in the row is negative. A logistic regression on its neighbours predicts it.
  INSITU_INLINE bool code_sign(const Subband& subband, Index first, Index i, Index j, int k) {
    if (!has_sign_features_) compute_sign_features(subband, first, i, j);
    using Quad = Simd<float, 16>;
    const Index index = first + k;
    const float* above = sign_features_ + k;
    const float* behind = above + pitch_;
    const float inverse_step = temporal_.inverse_step;
    const Quad::Vector limits = Quad::Vector{} + kMaxSignFeature;
    Quad::Vector nearest{signed_row_[k - 1], signed_row_[k - 2], 0, 0};
    if (temporal_.activity) {
      nearest[2] = temporal_.predicted_change[index] * inverse_step;
      nearest[3] = temporal_.prediction[index] * inverse_step;
    }
    nearest = nearest > -limits ? nearest : -limits;
    nearest = nearest < limits ? nearest : limits;
    const Quad::Vector features[] = {nearest,
                                     {above[-1], above[0], above[1], above[2 * pitch_]},
                                     {behind[-1], behind[0], behind[1], above[3 * pitch_]}};
    float* weights = model_.sign_weights[subband.orientation].data();
    const Quad::Vector sums = (features[0] * Quad::load(weights) + features[1] * Quad::load(weights + 4)) +
                              features[2] * Quad::load(weights + 8);
    const float score = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    const float bias = score / (std::abs(score) * 1.0625f + 1);
    const bool is_negative =
        coder.code_bit(multiples_[index] < 0, std::int32_t((0.5f - 0.5f * bias) * kProbabilityOne));
    float& rate = model_.sign_rates[subband.orientation];
    const float correction = (float(1 - 2 * is_negative) - bias) * (rate + kMinSignRate);
    rate *= 1 - 0x1p-7f * (rate > 0x1p-16f);
    for (int quad = 0; quad < 3; ++quad)
      Quad::store(weights + 4 * quad, Quad::load(weights + 4 * quad) + correction * features[quad]);
    return is_negative;
  }

  // One multiplicative update, which moves each weight towards the ratio of observed to expected magnitudes.
  INSITU_INLINE void fit_weights(MagnitudeWeights& weights, int length) {
    float* left = get_feature(kLeft);
    float* second_left = get_feature(kSecondLeft);
    const float* magnitudes = magnitudes_;
    const auto values = weights.values;
    alignas(64) float excess[kMagnitudeFeatureCount][kLaneCount] = {};
    alignas(64) float exposure[kMagnitudeFeatureCount][kLaneCount] = {};
    const float soft = 1, clipr = 4;
    for (Index first = 0; first < length; first += kLaneCount) {
      for_each_lane([&](int lane) INSITU_LAMBDA {
        const Index k = first + lane;
        left[k] = magnitudes[k - 1];
        second_left[k] = magnitudes[k - 2];
        const float expected = expected_[k] + values[kLeft] * left[k] + values[kSecondLeft] * second_left[k] + 0x1p-8f;
        const float importance = 1 / (expected + soft);
        const float surprise = min_value(magnitudes[k], clipr * (expected + 1)) / expected - 1;
#pragma GCC unroll 16
        for (int feature = 0; feature < kMagnitudeFeatureCount; ++feature) {
          const float share = int(k) < length ? get_feature(feature)[k] * importance : 0;
          exposure[feature][lane] += share;
          excess[feature][lane] += int(k) < length ? share * surprise : 0;
        }
      });
    }
    for (int feature = 0; feature < kMagnitudeFeatureCount; ++feature) {
      float& evidence = weights.evidence[feature];
      const float share = add_lanes(exposure[feature]) * values[feature];
      evidence = min_value(evidence + 0.02f * share, 60);
      const float change = add_lanes(excess[feature]) * values[feature] / (evidence + share + 2);
      weights.values[feature] = clamp_value(values[feature] * (1 + clamp_value(change, -0.3f, 0.4f)), 0x1p-12f, 2);
    }
  }

  ContextModel& model_;
  const std::span<const Subband> subbands_;
  const TemporalContext temporal_;
  const int has_trellis_;
  std::int32_t* const multiples_;
  MagnitudeRows& rows_;
  const Index pitch_;
  float* features_;
  float* expected_;
  float* earlier_rows_;
  float* magnitudes_;
  float* signed_row_;
  float* sign_features_;
  bool has_sign_features_ = false;
  int index_ = 0;  // of the subband being coded
  bool has_earlier_rows_ = false;
  float missing_mass_ = 0;
  // For each chain of the trellis, its state at an index. Only zeros have been coded since.
  std::array<std::uint8_t, kLaneCount> states_{};
  std::array<std::uint64_t, kLaneCount> next_indices_;
};

}  // namespace

template <class Coder>
void code_coefficients(Coder& coder, ContextModel& model, std::span<const Subband> subbands,
                       const TemporalContext& temporal, bool has_trellis, std::int32_t* multiples) {
  thread_local MagnitudeRows rows;
  thread_local Floats buffer;
  rows.reset(subbands);
  if (Coder::kIsReader) std::fill_n(multiples, subbands.back().offset + get_volume(subbands.back().extent), 0);
  run_vectorised([&](auto) INSITU_LAMBDA {
    SubbandCoder<Coder> subband_coder(coder, model, subbands, temporal, has_trellis, multiples, rows, buffer);
    subband_coder.code_all();
    coder = subband_coder.coder;
  });
}

template void code_coefficients(SymbolWriter&, ContextModel&, std::span<const Subband>, const TemporalContext&, bool,
                                std::int32_t*);
template void code_coefficients(SymbolReader&, ContextModel&, std::span<const Subband>, const TemporalContext&, bool,
                                std::int32_t*);

void update_activity(const std::int32_t* multiples, Index count, bool is_first, std::uint8_t* activity) {
  const float rate = is_first ? 0.25f : 0.375f;
  const float memory = is_first ? 0 : 1 - rate;
  map_elements(count, [=](Index i) INSITU_LAMBDA {
    const float mean = memory * expand_activity(activity[i]) + rate * min_value(float(std::abs(multiples[i])), 1e7f);
    activity[i] =
        (std::bit_cast<std::int32_t>(mean + kActivityFloor) - std::bit_cast<std::int32_t>(kActivityFloor)) >> 20;
  });
}

}  // namespace insitu
