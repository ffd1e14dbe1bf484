// Adaptive flags and symbols on the range coder. The writer and the reader have one interface, so a bitstream's
// syntax is written once: each call takes the value to write, and returns the value that was written or read.
#pragma once

#include "codec/quality/lanes.hpp"
#include "entropy/range_coder.hpp"

namespace insitu {

constexpr int kProbabilityBits = 24;
constexpr std::int32_t kProbabilityOne = 1 << kProbabilityBits;

struct AdaptiveFlag {
  std::int32_t true_probability = kProbabilityOne / 2;
  std::int32_t weight = 2;  // of the probability, in observations

  INSITU_INLINE void update(bool flag) {
    weight += weight < 256;
    true_probability += ((flag ? kProbabilityOne - 1024 : 64) - true_probability) / weight;
  }
};

// A flag that is cheaper to update, and slower to learn.
struct FixedRateFlag {
  std::int32_t true_probability = kProbabilityOne / 2;

  INSITU_INLINE void update(bool flag) {
    true_probability += ((flag ? kProbabilityOne - 1024 : 1024) - true_probability) >> 7;
  }
};

// A distribution over 16 symbols. Symbol s ends at ends[s] + s + 1 of 2^24, and starts where the one before it ends.
struct AdaptiveDistribution {
  static constexpr std::int32_t kTotal = kProbabilityOne - kLaneCount;

  alignas(64) std::array<std::int32_t, kLaneCount> ends;
  std::int32_t weight;  // of the distribution, in observations

  INSITU_INLINE std::int32_t get_start(int symbol) const { return (ends[(symbol - 1) % 16u] + symbol) & -(symbol > 0); }
  INSITU_INLINE std::int32_t get_size(int symbol) const { return ends[symbol] + symbol + 1 - get_start(symbol); }
  INSITU_INLINE void update(int symbol) {
    weight += weight < 2047;
    const int shift = std::bit_width(std::uint32_t(weight)) - 1;
    for_each_lane([&](int lane) INSITU_LAMBDA { ends[lane] += ((lane >= symbol ? kTotal : 0) - ends[lane]) >> shift; });
  }
};

class SymbolWriter {
 public:
  static constexpr bool kIsReader = false;

  // `words` has room for one word per call, and three more.
  explicit SymbolWriter(std::uint32_t* words) : encoder_(words) {}

  INSITU_INLINE bool code_bit(bool flag, std::int32_t true_probability) {
    const std::int32_t split = kProbabilityOne - true_probability;
    encoder_.encode_interval(flag * split, split + flag * (true_probability - split),
                             kProbabilityBits);  // without a branch
    return flag;
  }
  // Returns the flag that comes next, which code_known_bit must then code. Between them, a caller may branch on it.
  INSITU_INLINE bool peek_bit(bool flag, std::int32_t) const { return flag; }
  INSITU_INLINE void code_known_bit(bool flag, std::int32_t true_probability) { code_bit(flag, true_probability); }
  INSITU_INLINE std::uint32_t code_bits(std::uint32_t value, int bit_count) {
    value &= (1u << bit_count) - 1;
    encoder_.encode_bits(value, bit_count);
    return value;
  }
  INSITU_INLINE int code_symbol(int symbol, const AdaptiveDistribution& distribution) {
    encoder_.encode_interval(distribution.get_start(symbol), distribution.get_size(symbol), kProbabilityBits);
    return symbol;
  }
  Bytes finish() { return encoder_.finish(); }

 private:
  RangeEncoder encoder_;
};

class SymbolReader {
 public:
  static constexpr bool kIsReader = true;

  explicit SymbolReader(ByteSpan bytes) : decoder_(bytes) {}

  INSITU_INLINE bool code_bit(bool, std::int32_t true_probability) {
    return decoder_.decode_flag(kProbabilityOne - true_probability, kProbabilityBits);
  }
  INSITU_INLINE bool peek_bit(bool, std::int32_t true_probability) const {
    return decoder_.is_at_least(kProbabilityOne - true_probability, kProbabilityBits);
  }
  INSITU_INLINE void code_known_bit(bool flag, std::int32_t true_probability) {
    const std::int32_t split = kProbabilityOne - true_probability;
    decoder_.consume_interval(flag * split, split + flag * (true_probability - split), kProbabilityBits);
  }
  INSITU_INLINE std::uint32_t code_bits(std::uint32_t, int bit_count) { return decoder_.decode_bits(bit_count); }
  INSITU_INLINE int code_symbol(int, const AdaptiveDistribution& distribution) {
    const std::int32_t position = decoder_.peek_position(kProbabilityBits);
    int symbol = 0;
    for_each_lane([&](int lane) INSITU_LAMBDA { symbol += distribution.ends[lane] + lane < position; });
    decoder_.consume_interval(distribution.get_start(symbol), distribution.get_size(symbol), kProbabilityBits);
    return symbol;
  }

 private:
  RangeDecoder decoder_;
};

template <class Coder>
INSITU_INLINE bool code_flag(Coder& coder, bool flag, AdaptiveFlag& model) {
  flag = coder.code_bit(flag, model.true_probability);
  model.update(flag);
  return flag;
}

// Codes the low `bit_count` bits of `value`, at most 32.
template <class Coder>
INSITU_INLINE std::uint32_t code_wide_bits(Coder& coder, std::uint32_t value, int bit_count) {
  if (bit_count <= 16) return coder.code_bits(value, bit_count);
  const std::uint32_t high = coder.code_bits(value >> 16, bit_count - 16);
  return high << 16 | coder.code_bits(value, 16);
}

// The Exp-Golomb code of a `value` below 2^30.
template <class Coder>
INSITU_INLINE std::uint32_t code_exp_golomb(Coder& coder, std::uint32_t value) {
  const int bit_count = std::bit_width(value + 1) - 1;
  int coded_count = 0;
  while (coded_count < 30 && coder.code_bits(coded_count < bit_count, 1)) ++coded_count;
  return (1u << coded_count | code_wide_bits(coder, value + 1, coded_count)) - 1;
}

template <class Coder>
INSITU_INLINE std::int32_t code_signed(Coder& coder, std::int32_t value) {
  const std::int32_t magnitude = code_exp_golomb(coder, std::abs(value));
  return magnitude && coder.code_bits(value < 0, 1) ? -magnitude : magnitude;
}

}  // namespace insitu
