// A 64-bit range coder. A symbol is the interval [start, start + size) out of 2^bits, where bits <= 24.
// Trailing zero bytes are implied, so a stream in which every symbol has start 0 is empty.
#pragma once

#include <cstring>

#include "core/byte_stream.hpp"
#include "core/simd.hpp"

namespace insitu {

// The probability of a flag is out of kFlagProbabilityScale.
constexpr int kFlagProbabilityBits = 16;
constexpr int kFlagProbabilityScale = 1 << kFlagProbabilityBits;

// An adaptive estimate of the probability that a flag is false. Its adaptation rate falls from 1/2 to 1/128.
struct AdaptiveBitModel {
  static constexpr int kMaxUpdateCount = 63;

  std::uint16_t false_probability = kFlagProbabilityScale / 2;
  std::uint16_t update_count = 0;

  INSITU_INLINE void update(bool flag) {
    const int shift = std::bit_width(update_count + 1u);
    false_probability = flag ? false_probability - (false_probability >> shift)
                             : false_probability + ((kFlagProbabilityScale - 1 - false_probability) >> shift);
    update_count += update_count < kMaxUpdateCount;
  }

  // Codes one flag, updates the model and returns the flag. An encoding coder(false_probability, flag) writes `flag`
  // and returns it. A decoding one ignores `flag` and returns the flag that it reads.
  template <class Coder>
  INSITU_INLINE bool code_flag(Coder coder, bool flag) {
    flag = coder(false_probability, flag);
    update(flag);
    return flag;
  }
};

class RangeEncoder {
 public:
  // `words` is the output buffer. It needs one word for each encoded symbol, and three more.
  explicit RangeEncoder(std::uint32_t* words) : first_word_(words + 1), next_word_(words + 1) { words[0] = 0; }

  INSITU_INLINE void encode_interval(std::uint64_t start, std::uint64_t size, int bits) {
    const std::uint64_t unit = range_ >> bits;
    add_to_low(unit * start);
    range_ = unit * size;
    if (__builtin_expect(range_ >> 32 == 0, 0)) {
      emit_word();
      range_ <<= 32;
    }
  }

  // Encodes `value` with a uniform distribution on [0, 2^bits).
  INSITU_INLINE void encode_bits(std::uint32_t value, int bits) { encode_interval(value, 1, bits); }

  INSITU_INLINE void encode_flag(bool flag, std::uint32_t false_probability) {
    encode_interval(flag ? false_probability : 0, flag ? kFlagProbabilityScale - false_probability : false_probability,
                    kFlagProbabilityBits);
  }

  // Returns the stream. It ends with the number in the final interval that has the most trailing zero bytes.
  INSITU_INLINE Bytes finish() {
    std::uint64_t mask = ~0ull;
    while ((-low_ & mask) >= range_) mask >>= 8;
    add_to_low(-low_ & mask);
    emit_word();
    emit_word();
    const size_t word_count = next_word_ - first_word_;
    Bytes bytes(word_count * sizeof(std::uint32_t));
    for (size_t index = 0; index < word_count; ++index) {
      const std::uint32_t big_endian = __builtin_bswap32(first_word_[index]);
      std::memcpy(&bytes[index * sizeof big_endian], &big_endian, sizeof big_endian);
    }
    while (!bytes.empty() && bytes.back() == 0) bytes.pop_back();
    return bytes;
  }

 private:
  INSITU_INLINE void add_to_low(std::uint64_t increment) {
    low_ += increment;
    carry_ += low_ < increment;
  }

  // Propagates the carry into the words already emitted, and emits the high half of `low_`.
  INSITU_INLINE void emit_word() {
    std::uint32_t* word = next_word_ - 1;
    while ((*word += carry_) < carry_) --word;
    carry_ = 0;
    *next_word_++ = low_ >> 32;
    low_ <<= 32;
  }

  std::uint32_t* first_word_;
  std::uint32_t* next_word_;
  std::uint64_t low_ = 0;
  std::uint64_t range_ = ~0ull;
  std::uint64_t carry_ = 0;
};

class RangeDecoder {
 public:
  explicit RangeDecoder(ByteSpan bytes) : bytes_(bytes) {
    load_word();
    load_word();
  }

  // Decodes by linear search. Symbol s has the interval [cumulative[s], cumulative[s + 1]) out of 2^bits.
  // `symbol_count` is at least 4.
  INSITU_INLINE int decode_symbol(const std::uint32_t* cumulative, int symbol_count, int bits) {
    constexpr int kBranchlessSymbols = 4;  // The most frequent symbols are tested without branches.
    const std::uint64_t unit = range_ >> bits;
    int symbol = 0;
    for (int next = 1; next <= kBranchlessSymbols; ++next) symbol += unit * cumulative[next] <= code_;
    while (symbol >= kBranchlessSymbols && symbol + 1 < symbol_count && unit * cumulative[symbol + 1] <= code_)
      ++symbol;
    narrow_range(unit, cumulative[symbol], cumulative[symbol + 1] - cumulative[symbol]);
    return symbol;
  }

  // Returns a position in the next symbol's interval, out of 2^bits. Pass that interval to consume_interval.
  INSITU_INLINE std::uint32_t peek_position(int bits) const { return (code_ / (range_ >> bits)) & ((1u << bits) - 1); }

  // Returns a position out of 2^bits that is not above the next symbol's, and nearly always as close as `bits` allow.
  // It avoids peek_position's integer division, which is slow on older processors.
  INSITU_INLINE std::uint32_t estimate_position(int bits) const {
    const float scale = float(1 << bits) * (1 - 0x1p-20f) / float(std::int64_t(range_ >> 1));
    return std::min<std::uint64_t>(std::int64_t(float(std::int64_t(code_ >> 1)) * scale), (1u << bits) - 1);
  }

  // Returns whether the next symbol's interval starts at or above `position` out of 2^bits, which must be a boundary.
  INSITU_INLINE bool is_at_least(std::uint32_t position, int bits) const {
    return (range_ >> bits) * position <= code_;
  }

  INSITU_INLINE void consume_interval(std::uint32_t start, std::uint32_t size, int bits) {
    narrow_range(range_ >> bits, start, size);
  }

  INSITU_INLINE std::uint32_t decode_bits(int bits) {
    const std::uint32_t value = peek_position(bits);
    consume_interval(value, 1, bits);
    return value;
  }

  INSITU_INLINE bool decode_flag(std::uint32_t false_probability, int bit_count = kFlagProbabilityBits) {
    const std::uint64_t unit = range_ >> bit_count;
    const bool flag = unit * false_probability <= code_;
    narrow_range(unit, flag ? false_probability : 0, flag ? (1u << bit_count) - false_probability : false_probability);
    return flag;
  }

 private:
  INSITU_INLINE void narrow_range(std::uint64_t unit, std::uint64_t start, std::uint64_t size) {
    code_ -= unit * start;
    range_ = unit * size;
    if (range_ >> 32 == 0) {
      load_word();
      range_ <<= 32;
    }
  }

  // Shifts the next 32 bits of the stream into `code_`.
  INSITU_INLINE void load_word() {
    for (int byte = 0; byte < 4; ++byte) {
      code_ = code_ << 8 | (byte_offset_ < bytes_.size() ? bytes_[byte_offset_] : 0);
      ++byte_offset_;
    }
  }

  ByteSpan bytes_;
  size_t byte_offset_ = 0;
  std::uint64_t code_ = 0;
  std::uint64_t range_ = ~0ull;
};

}  // namespace insitu
