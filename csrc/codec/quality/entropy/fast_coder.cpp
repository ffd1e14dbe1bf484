#include "codec/quality/entropy/fast_coder.hpp"

#include "codec/quality/entropy/trellis.hpp"

namespace insitu {
namespace {

// An expected magnitude is in 64ths, and must fit in 16 bits.
using Level = std::uint16_t;
using Levels = Simd<Level, kLaneCount * sizeof(Level)>;
constexpr int kLevelOne = 64;
constexpr int kMaxLevel = 700;  // of a stored magnitude
constexpr int kMaxShift = 15;
constexpr int kActivityOne = 16;
constexpr int kMaxFlaggedTotal = 4 * kLevelOne;  // A segment that expects less has a flag.

// The weights of the neighbours' magnitudes, in 64ths.
struct Weights {
  Level left, second_left, above, above_sides, second_above, behind, behind_sides, siblings, activity, activity_sides;
};
// Indexed by whether the subband has no orientation, as a DCT block, and by whether there are earlier steps.
constexpr Weights kWeights[2][2] = {{{12, 5, 10, 3, 3, 10, 2, 2, 0, 0}, {12, 2, 10, 2, 1, 8, 1, 1, 17, 3}},
                                    {{8, 5, 7, 4, 4, 7, 3, 3, 0, 0}, {6, 4, 11, 2, 4, 6, 2, 1, 20, 3}}};

constexpr auto kContexts = [] {
  std::array<std::uint8_t, 2 * kLevelOne - 1> contexts{};
  for (size_t level = 0; level < contexts.size(); ++level)
    contexts[level] = get_half_octave((level + 0.5f) / kLevelOne);
  return contexts;
}();
static_assert(kContexts.back() == kUnaryContextCount - 1);

// The states of the 16 chains of the trellis. Each is kept as the state at the start from which only zeros would lead
// to it, so that it changes only at an odd magnitude.
class TrellisStates {
 public:
  INSITU_INLINE int is_odd(Index index) const { return odd_bits_ >> (index & 63) & 1; }

  // Accounts for an odd magnitude at `index`.
  INSITU_INLINE void advance(Index index) {
    const int lane = index & (kLaneCount - 1);
    const Transition& transition = kTransitions[index >> 4 & 3][origins_[lane]];
    origins_[lane] = transition.origin;
    odd_bits_ ^= transition.changed_bits << lane;
  }

 private:
  struct Transition {
    std::uint64_t changed_bits;
    std::uint16_t origin;
  };

  // By the position in the chain modulo 4, and by the earlier origin.
  static constexpr auto kTransitions = [] {
    std::array<std::array<Transition, kTrellisStateCount>, 4> table{};
    for (int phase = 0; phase < 4; ++phase) {
      for (int origin = 0; origin < kTrellisStateCount; ++origin) {
        Transition& transition = table[phase][origin];
        transition.origin = kStateAfterZeros[kNextTrellisState[kStateAfterZeros[origin][phase]][1]][3 - phase];
        for (int count = 0; count < 4; ++count) {
          const std::uint64_t change = kStateAfterZeros[origin][count] ^ kStateAfterZeros[transition.origin][count];
          transition.changed_bits |= (change & 1) << count * kLaneCount;
        }
      }
    }
    return table;
  }();

  std::uint64_t odd_bits_ = 0;  // for each index modulo 64
  std::array<std::uint16_t, kLaneCount> origins_{};
};

template <class Coder>
INSITU_INLINE bool code_branch(Coder& coder, bool flag, FixedRateFlag& model) {
  if (coder.peek_bit(flag, model.true_probability)) {
    coder.code_known_bit(true, model.true_probability);
    model.update(true);
    return true;
  }
  coder.code_known_bit(false, model.true_probability);
  model.update(false);
  return false;
}

// Returns whether any of `count` padded `values` is nonzero.
template <class T>
INSITU_INLINE bool has_nonzero(const T* values, Index count) {
  using Words = Simd<std::uint64_t, 16>;
  constexpr Index kWordLanes = 16 / sizeof(T);
  Words::Vector any{};
  Index index = 0;
  for (; index + kWordLanes <= count; index += kWordLanes) any |= Words::Vector(Simd<T, 16>::load(values + index));
  std::uint64_t result = any[0] | any[1];
  for (; index < count; ++index) result |= values[index];
  return result != 0;
}

// Returns how many low bits to drop from the magnitudes of `count` multiples, so that few exceed kMaxLevel.
INSITU_INLINE int choose_shift(const std::int32_t* multiples, Index count) {
  constexpr int kMaxMeanBits = 6;
  const Index stride = count > 1024 ? 127 : 1;
  std::uint64_t sum = 0;
  for (Index index = 0; index < count; index += stride) sum += std::abs(multiples[index]);
  return std::clamp<int>(int(std::bit_width(sum / ceil_div(count, stride))) - kMaxMeanBits, 0, kMaxShift);
}

// The rows around the one that is being coded. A missing row is replaced by one that exists.
struct Neighbourhood {
  const Level *above, *second_above, *behind, *behind_above, *behind_below;
  std::array<const Level*, 3> siblings;
  const std::uint8_t *activity, *activity_below, *activity_ahead;
};

INSITU_INLINE Levels::Vector load_activity(const std::uint8_t* activity) {
  return __builtin_convertvector(Simd<std::uint8_t, kLaneCount>::load(activity), Levels::Vector);
}

// Returns what the earlier rows and steps predict for 16 columns from `k` on.
INSITU_INLINE Levels::Vector expect_levels(const Neighbourhood& rows, const Weights& weights, Index k) {
  const auto load = [k](const Level* row) INSITU_LAMBDA { return Levels::load(row + k); };
  Levels::Vector sums =
      weights.above * load(rows.above) + weights.above_sides * (load(rows.above - 1) + load(rows.above + 1)) +
      weights.second_above * load(rows.second_above) + weights.behind * load(rows.behind) +
      weights.behind_sides *
          (load(rows.behind - 1) + load(rows.behind + 1) + load(rows.behind_above) + load(rows.behind_below)) +
      weights.siblings * (load(rows.siblings[0]) + load(rows.siblings[1]) + load(rows.siblings[2]));
  if (!rows.activity) return sums;
  const Levels::Vector sides = load_activity(rows.activity + k + 1) + load_activity(rows.activity_below + k) +
                               load_activity(rows.activity_ahead + k);
  return sums + (weights.activity * load_activity(rows.activity + k) + weights.activity_sides * sides) / kActivityOne;
}

// Returns the sum of the first `count` of `levels`, each limited to kMaxFlaggedTotal.
INSITU_INLINE int add_levels(Levels::Vector levels, int count) {
  static constexpr auto kLimits = [] {
    std::array<Level, 2 * kLaneCount> limits{};
    std::fill_n(limits.begin(), kLaneCount, kMaxFlaggedTotal);
    return limits;
  }();
  const Levels::Vector limits = Levels::load(&kLimits[kLaneCount - count]);
  const auto words = Simd<std::uint64_t, sizeof levels>::Vector(levels < limits ? levels : limits);
  const auto halves = __builtin_shufflevector(words, words, 0, 1) + __builtin_shufflevector(words, words, 2, 3);
  return (halves[0] + halves[1]) * 0x0001000100010001u >> 48;
}

template <class Coder>
class FastCoder {
 public:
  INSITU_INLINE FastCoder(Coder coder, ContextModel& model, std::span<const Subband> subbands,
                          const std::uint8_t* activity, bool has_trellis, std::int32_t* multiples, Level* levels,
                          const Level* zeros, std::uint8_t* row_flags, TrellisStates& states)
      : coder(coder),
        model_(model),
        subbands_(subbands),
        activity_(activity),
        has_trellis_(has_trellis),
        multiples_(multiples),
        levels_(levels),
        zeros_(zeros),
        is_row_nonzero_(row_flags),
        states_(states) {}

  INSITU_INLINE void code_all() {
    bool was_nonzero = true;
    for (const Subband& subband : subbands_) {
      const Index size = get_volume(subband.extent);
      const bool is_active = activity_ && has_nonzero(activity_ + subband.offset, size);
      was_nonzero = code_flag(coder, !Coder::kIsReader && has_nonzero(multiples_ + subband.offset, size),
                              model_.subband_flags[2 * is_active + was_nonzero]);
      if (!was_nonzero) continue;
      shift_ = std::min<int>(
          code_exp_golomb(coder, Coder::kIsReader ? 0 : choose_shift(multiples_ + subband.offset, size)), kMaxShift);
      weights_ = kWeights[subband.orientation == 0][activity_ != nullptr];
      const auto [plane_count, row_count, length] = subband.extent;
      Index row = 0;
      for (Index i = 0; i < plane_count; ++i) {
        for (Index j = 0; j < row_count; ++j, ++row) {
          const Index first = subband.offset + row * length;
          const bool has_neighbour = (j > 0 && is_row_nonzero_[row - 1]) | (i > 0 && is_row_nonzero_[row - row_count]);
          const bool has_activity = is_active && has_nonzero(activity_ + first, length);
          is_row_nonzero_[row] = code_flag(coder, !Coder::kIsReader && has_nonzero(multiples_ + first, length),
                                           model_.row_flags[2 * has_activity + has_neighbour]);
          if (is_row_nonzero_[row]) code_row(subband, first, i, j);
        }
      }
    }
  }

  Coder coder;

 private:
  INSITU_INLINE Neighbourhood find_neighbours(const Subband& subband, Index first, Index i, Index j) const {
    const auto [plane_count, row_count, length] = subband.extent;
    const Index plane = row_count * length;
    const Level* row = levels_ + first;
    Neighbourhood rows;
    rows.above = j > 0 ? row - length : i > 0 ? row - plane : zeros_;
    rows.second_above = j > 1 ? row - 2 * length : rows.above;
    rows.behind = i > 0 ? row - plane : rows.above;
    rows.behind_above = i > 0 && j > 0 ? rows.behind - length : rows.second_above;
    rows.behind_below = i > 0 && j + 1 < row_count ? rows.behind + length : rows.second_above;
    const Level* sibling_row = rows.behind;
    for (size_t n = 0; n < rows.siblings.size(); ++n) {
      if (n < subband.siblings.size()) {
        const Subband& sibling = subbands_[subband.siblings[n]];
        const Extent& extent = sibling.extent;
        sibling_row = levels_ + sibling.offset +
                      (std::min(i, extent[0] - 1) * extent[1] + std::min(j, extent[1] - 1)) * extent[2];
      }
      rows.siblings[n] = sibling_row;
    }
    rows.activity = activity_ ? activity_ + first : nullptr;
    if (!activity_) return rows;
    rows.activity_below = rows.activity + (j + 1 < row_count) * length;
    rows.activity_ahead = i + 1 < plane_count ? rows.activity + plane : rows.activity - (j > 0) * length;
    return rows;
  }

  INSITU_INLINE void code_row(const Subband& subband, Index first, Index i, Index j) {
    const Index length = subband.extent[2];
    const Neighbourhood rows = find_neighbours(subband, first, i, j);
    // Signs come from the multiples this far back. 0 stands for a missing row.
    sign_distances_ = {j > 0 ? length : 0, i > 0 ? subband.extent[1] * length : 0};
    sign_flags_ = model_.sign_flags[subband.orientation].data();
    alignas(64) Level expected[kLaneCount + 2];
    Level carried[2] = {};
    bool is_nonzero = false;
    for (Index begin = 0; begin < length; begin += kLaneCount) {
      const int count = std::min<Index>(kLaneCount, length - begin);
      const Levels::Vector levels = expect_levels(rows, weights_, begin);
      const int total = add_levels(levels, count) + carried[0] + carried[1];
      const bool is_flagged = total < kMaxFlaggedTotal;
      // The row's flag may have left only one possibility.
      if (is_flagged && (is_nonzero || begin + count < length)) {
        AdaptiveFlag& model = model_.segment_flags[get_half_octave((total + 0.5f) / kLevelOne)];
        if (!code_flag(coder, !Coder::kIsReader && has_nonzero(multiples_ + first + begin, count), model)) {
          carried[0] = carried[1] = 0;
          continue;
        }
      }
      Levels::store(expected, levels);
      expected[0] += carried[0];
      expected[1] += carried[1];
      expected[kLaneCount] = expected[kLaneCount + 1] = 0;
      is_nonzero |= code_segment(first + begin, count, is_flagged, expected);
      carried[0] = expected[kLaneCount];
      carried[1] = expected[kLaneCount + 1];
    }
  }

  // Adds each magnitude's part to the next two of `expected`. Returns whether any is nonzero.
  INSITU_INLINE bool code_segment(Index first, int count, bool is_promised, Level* expected) {
    auto* first_flags = &model_.unary_flags[is_promised ? kUnaryLength : 0];
    bool is_nonzero = false;
    for (Index index = first; index < first + count; ++index, ++expected) {
      const int is_odd = states_.is_odd(index);
      const std::int32_t given = Coder::kIsReader ? 0 : multiples_[index];
      std::int32_t magnitude;
      const std::uint32_t mean = std::uint32_t(*expected) << shift_;
      if (mean < kContexts.size()) [[likely]] {
        const int context = kContexts[mean];
        if (!code_branch(coder, given != 0, (*first_flags)[is_odd][context])) [[likely]]
          continue;
        const std::int32_t given_magnitude = (std::abs(given) + is_odd) / 2;
        magnitude = 1;
        while (magnitude < kUnaryLength &&
               code_branch(coder, given_magnitude > magnitude, model_.unary_flags[magnitude][is_odd][context]))
          ++magnitude;
        if (magnitude == kUnaryLength) [[unlikely]]
          magnitude = std::min<std::uint32_t>(magnitude + code_exp_golomb(coder, given_magnitude - magnitude),
                                              kMaxMultiple / 2);
      } else {
        magnitude = code_magnitude(coder, model_, (std::abs(given) + is_odd) / 2, mean * (1.f / kLevelOne), is_odd);
        if (magnitude == 0) continue;
      }
      const std::int32_t multiple = 2 * magnitude - is_odd;
      const bool is_negative = code_sign(index, given < 0);
      if (Coder::kIsReader) multiples_[index] = (1 - 2 * is_negative) * multiple;
      const Level level = levels_[index] = std::min(multiple >> shift_, kMaxLevel);
      expected[1] += weights_.left * level;
      expected[2] += weights_.second_left * level;
      if (magnitude & has_trellis_) states_.advance(index);
      first_flags = &model_.unary_flags[0];
      is_nonzero = true;
    }
    return is_nonzero;
  }

  INSITU_INLINE bool code_sign(Index index, bool is_negative) {
    int context = 0;
#pragma GCC unroll 4
    for (const Index distance : {Index(index > 0), Index(index > 1) * 2, sign_distances_[0], sign_distances_[1]}) {
      const std::int32_t neighbour = distance ? multiples_[index - distance] : 0;
      context = 3 * context + (neighbour > 0) + (neighbour >= 0);
    }
    FixedRateFlag& model = sign_flags_[context];
    is_negative = coder.peek_bit(is_negative, model.true_probability);
    coder.code_known_bit(is_negative, model.true_probability);
    model.update(is_negative);
    return is_negative;
  }

  ContextModel& model_;
  const std::span<const Subband> subbands_;
  const std::uint8_t* const activity_;
  const int has_trellis_;
  std::int32_t* const multiples_;
  Level* const levels_;  // the magnitudes that have been coded, and zeros
  const Level* const zeros_;
  std::uint8_t* const is_row_nonzero_;  // in the subband
  TrellisStates& states_;
  int shift_ = 0;  // The subband's levels are magnitudes without this many low bits.
  Weights weights_;
  std::array<Index, 2> sign_distances_;
  FixedRateFlag* sign_flags_;
};

}  // namespace

template <class Coder>
void code_coefficients_fast(Coder& coder, ContextModel& model, std::span<const Subband> subbands,
                            const std::uint8_t* activity, bool has_trellis, std::int32_t* multiples) {
  const Index size = subbands.back().offset + get_volume(subbands.back().extent);
  Index max_length = 0;
  for (const Subband& subband : subbands) max_length = std::max(max_length, subband.extent[2]);
  const Index margin = max_length + 2 * kLaneCount;
  thread_local std::vector<Level> buffer;
  thread_local std::vector<std::uint8_t> row_flags;
  buffer.assign(margin + size + margin, 0);
  reserve_padded(row_flags, size);
  if (Coder::kIsReader) std::fill_n(multiples, size, 0);
  run_vectorised([&](auto) INSITU_LAMBDA {
    TrellisStates states;
    FastCoder<Coder> fast_coder(coder, model, subbands, activity, has_trellis, multiples, &buffer[margin], &buffer[1],
                                row_flags.data(), states);
    fast_coder.code_all();
    coder = fast_coder.coder;
  });
}

template void code_coefficients_fast(SymbolWriter&, ContextModel&, std::span<const Subband>, const std::uint8_t*, bool,
                                     std::int32_t*);
template void code_coefficients_fast(SymbolReader&, ContextModel&, std::span<const Subband>, const std::uint8_t*, bool,
                                     std::int32_t*);

void update_fast_activity(const std::int32_t* multiples, Index count, bool is_first, std::uint8_t* activity) {
  const std::uint16_t rate = is_first ? 2 : 3;  // in eighths
  const std::uint16_t memory = is_first ? 0 : 8 - rate;
  map_elements(count, [=](Index i) INSITU_LAMBDA {
    const std::uint16_t magnitude = std::min(std::abs(multiples[i]), 255);
    activity[i] =
        std::min<std::uint16_t>(std::uint16_t(memory * activity[i] + rate * kActivityOne * magnitude) / 8, 255);
  });
}

}  // namespace insitu
