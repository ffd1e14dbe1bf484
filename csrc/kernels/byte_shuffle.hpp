// The byte shuffle: values are stored as byte planes (every first byte, then every second byte, and so on), which zstd
// compresses better than interleaved bytes.
#pragma once

#include "core/layout.hpp"

namespace insitu {

// Copies `array`, which has shape `count` and values of `value_size` bytes, to `planes` in C order.
void shuffle_bytes(const ArrayView& array, const Indices& count, int value_size, std::uint8_t* planes);

// Inverts shuffle_bytes into the contiguous array `values`.
void unshuffle_bytes(ByteSpan planes, int value_size, void* values);

// Appends the values of `view` to `out` as byte planes.
template <class T>
void write_byte_planes(View<const T> view, ByteWriter& out) {
  const size_t offset = out.bytes.size();
  out.bytes.resize(offset + get_volume(view.extent) * sizeof(T));
  shuffle_bytes({view.data, {view.stride.begin(), view.stride.end()}}, {view.extent.begin(), view.extent.end()},
                sizeof(T), out.bytes.data() + offset);
}

// Reads `value_count` values that write_byte_planes wrote.
template <class T>
std::vector<T> read_byte_planes(ByteReader& in, Index value_count) {
  const ByteSpan planes = in.read_bytes(value_count * sizeof(T));
  std::vector<T> values(value_count);
  unshuffle_bytes(planes, sizeof(T), values.data());
  return values;
}

}  // namespace insitu
