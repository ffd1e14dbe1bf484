// Serialisation of little-endian numbers, varints and length-prefixed bytes. Reads are bounds-checked.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "core/errors.hpp"

namespace insitu {

static_assert(std::endian::native == std::endian::little, "records are written in the host's byte order");

using Bytes = std::vector<std::uint8_t>;
using ByteSpan = std::span<const std::uint8_t>;

// A varint is unsigned LEB128: seven bits a byte, lowest first, with the top bit set in all bytes but the last.
constexpr int kVarintBitsPerByte = 7;
constexpr int kVarintContinuationBit = 1 << kVarintBitsPerByte;

// Returns the bytes of `text` without copying them.
inline ByteSpan view_bytes(const std::string& text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

// Appends to `bytes`.
struct ByteWriter {
  Bytes bytes;

  void write_bytes(ByteSpan data) {
    bytes.resize(bytes.size() + data.size());
    std::copy(data.begin(), data.end(), bytes.end() - data.size());
  }

  // Writes the sizeof(T) bytes of `value`.
  template <class T>
  void write_fixed(T value) {
    write_bytes({reinterpret_cast<const std::uint8_t*>(&value), sizeof value});
  }

  void write_varint(std::uint64_t value) {
    for (; value >= kVarintContinuationBit; value >>= kVarintBitsPerByte) {
      bytes.push_back(value | kVarintContinuationBit);
    }
    bytes.push_back(value);
  }

  // Writes a signed `value` as a varint, mapping 0, -1, 1, -2, ... to 0, 1, 2, 3, ...
  void write_zigzag(std::int64_t value) { write_varint(value < 0 ? -2 * value - 1 : 2 * value); }

  // Writes the size of `data` as a varint, and then `data`.
  void write_length_prefixed(ByteSpan data) {
    write_varint(data.size());
    write_bytes(data);
  }

  void write_string(const std::string& text) { write_length_prefixed(view_bytes(text)); }
};

// Consumes `remaining`. Each method inverts one of ByteWriter, and throws CorruptRecordError for invalid input.
struct ByteReader {
  ByteSpan remaining;

  ByteSpan read_bytes(std::uint64_t size) {
    if (size > remaining.size()) throw_truncated(size, remaining.size());
    const ByteSpan data = remaining.first(size);
    remaining = remaining.subspan(size);
    return data;
  }

  template <class T>
  T read_fixed() {
    T value;
    std::memcpy(&value, read_bytes(sizeof value).data(), sizeof value);
    return value;
  }

  // Reads a varint from 0 to `max_value`. `field_name` is for the error message.
  std::int64_t read_varint(const char* field_name, std::int64_t max_value = INT64_MAX) {
    std::int64_t value = 0;
    for (int shift = 0; shift < 63; shift += kVarintBitsPerByte) {
      const std::int64_t byte = read_fixed<std::uint8_t>();
      value |= (byte & ~kVarintContinuationBit) << shift;
      if (byte & kVarintContinuationBit) continue;
      if (value > max_value) throw_out_of_range(field_name, value, max_value);
      return value;
    }
    throw CorruptRecordError(concat(field_name, " has more than 63 bits"));
  }

  std::int64_t read_zigzag() {
    const std::int64_t zigzag = read_varint("zigzag varint");
    return zigzag & 1 ? -(zigzag >> 1) - 1 : zigzag >> 1;
  }

  ByteSpan read_length_prefixed() { return read_bytes(read_varint("length prefix")); }

  std::string read_string() {
    const ByteSpan data = read_length_prefixed();
    return {data.begin(), data.end()};
  }

 private:
  // These are separate functions so that the reads stay small enough to inline.
  [[noreturn]] static void throw_truncated(std::uint64_t size, std::uint64_t remaining_size) {
    throw CorruptRecordError(concat("truncated data: expected ", size, " more bytes, but ", remaining_size, " remain"));
  }

  [[noreturn]] static void throw_out_of_range(const char* field_name, std::int64_t value, std::int64_t max_value) {
    throw CorruptRecordError(concat(field_name, " ", value, " exceeds the maximum of ", max_value));
  }
};

}  // namespace insitu
