// A stream of raw bits, least significant first.
#pragma once

#include "core/byte_stream.hpp"
#include "core/geometry.hpp"

namespace insitu {

constexpr int kMaxRawBits = 56;  // The maximum `width` of one write_bits or read_bits call.

class BitWriter {
 public:
  // The write position. A hot loop can copy it into registers, and store it back afterwards.
  struct Cursor {
    std::uint8_t* bytes = nullptr;
    size_t bit_count = 0;
    std::uint64_t partial_byte = 0;  // The bits of the incomplete last byte.

    // Writes `value`, which must be below 2^width.
    INSITU_INLINE void write_bits(std::uint64_t value, int width) {
      const std::uint64_t word = partial_byte | value << bit_count % 8;
      std::memcpy(bytes + bit_count / 8, &word, sizeof word);
      partial_byte = word >> (bit_count % 8 + width) / 8 * 8;
      bit_count += width;
    }

    // Writes the Elias gamma code of value + 1: a zero for each bit below its highest, a one, and those bits.
    INSITU_INLINE void write_gamma(std::uint64_t value) {
      const int width = std::bit_width(value + 1) - 1;
      write_bits(1ull << width, width + 1);
      write_bits(value + 1 - (1ull << width), width);
    }
  };

  Cursor cursor;

  // Allocates space for `call_count` more calls of write_bits. It invalidates copies of `cursor`.
  void reserve(size_t call_count) {
    const size_t used_bytes = cursor.bit_count / 8;
    const size_t extra_bytes = sizeof(std::uint64_t) * (call_count + 1);
    if (bytes_.size() < used_bytes + extra_bytes) bytes_.resize(2 * used_bytes + extra_bytes);
    cursor.bytes = bytes_.data();
  }

  // Returns the stream, padded with zeros to a byte boundary.
  Bytes finish() {
    bytes_.resize(ceil_div(cursor.bit_count, 8));
    return std::move(bytes_);
  }

 private:
  Bytes bytes_;
};

// Bits past the end of the stream read as 0.
class BitReader {
 public:
  explicit BitReader(ByteSpan bytes) : bytes_(bytes) {}

  INSITU_INLINE std::uint64_t read_bits(int width) {
    const std::uint64_t value = peek_word() & ((1ull << width) - 1);
    bit_offset_ += width;
    return value;
  }

  INSITU_INLINE std::uint64_t read_gamma() {
    const int width = std::countr_zero(peek_word());
    if (width >= kMaxRawBits) throw_invalid_gamma(width);
    bit_offset_ += width + 1;
    return (1ull << width) + read_bits(width) - 1;
  }

 private:
  [[noreturn]] static void throw_invalid_gamma(int width) {
    throw CorruptRecordError(concat("gamma code width ", width, " exceeds the maximum of ", kMaxRawBits - 1));
  }

  // Returns at least the next kMaxRawBits bits, without consuming them.
  INSITU_INLINE std::uint64_t peek_word() const {
    std::uint64_t word = 0;
    const size_t byte_offset = bit_offset_ / 8;
    if (byte_offset + sizeof word <= bytes_.size()) {
      std::memcpy(&word, &bytes_[byte_offset], sizeof word);
    } else if (byte_offset < bytes_.size()) {
      std::memcpy(&word, &bytes_[byte_offset], bytes_.size() - byte_offset);
    }
    return word >> bit_offset_ % 8;
  }

  ByteSpan bytes_;
  size_t bit_offset_ = 0;
};

}  // namespace insitu
