#include "kernels/byte_shuffle.hpp"

#include <cstring>

#include "core/simd.hpp"

namespace insitu {
namespace {

// Calls function(Word{}), where Word is the unsigned type of `size` bytes.
template <class Function>
void dispatch_word_type(int size, Function function) {
  if (size == 1) return function(std::uint8_t{});
  if (size == 2) return function(std::uint16_t{});
  if (size == 4) return function(std::uint32_t{});
  function(std::uint64_t{});
}

// Shuffles `length` values, `stride` elements apart, into byte planes that are `plane_size` bytes apart.
template <class Word>
void shuffle_row(const std::uint8_t* row, Index stride, Index length, Index plane_size, std::uint8_t* planes) {
  constexpr Index kBatchSize = 1024;  // A batch is read from memory once, and then from the cache for each plane.
  run_vectorised([&](auto) INSITU_LAMBDA {
    Word words[kBatchSize];
    for (Index begin = 0; begin < length; begin += kBatchSize) {
      const Index batch_size = std::min(kBatchSize, length - begin);
      for (Index k = 0; k < batch_size; ++k) {
        std::memcpy(words + k, row + (begin + k) * stride * Index(sizeof(Word)), sizeof(Word));
      }
      for (size_t byte = 0; byte < sizeof(Word); ++byte) {
        std::uint8_t* __restrict plane = planes + byte * plane_size + begin;
        for (Index k = 0; k < batch_size; ++k) plane[k] = words[k] >> 8 * byte;
      }
    }
  });
}

}  // namespace

void shuffle_bytes(const ArrayView& array, const Indices& count, int value_size, std::uint8_t* planes) {
  Index value_count = 1;
  for (const Index length : count) value_count *= length;
  // Trailing axes that are evenly strided together are merged into one row.
  size_t outer_axis_count = count.size();
  const Index stride = outer_axis_count ? array.stride.back() : 1;
  Index row_length = 1;
  while (outer_axis_count && array.stride[outer_axis_count - 1] == row_length * stride) {
    --outer_axis_count;
    row_length *= count[outer_axis_count];
  }
  dispatch_word_type(value_size, [&]<class Word>(Word) {
    for (Index row_begin = 0; row_begin < value_count; row_begin += row_length) {
      Index offset = 0;
      Index outer_index = row_begin / row_length;
      for (size_t axis = outer_axis_count; axis-- > 0;) {
        offset += outer_index % count[axis] * array.stride[axis];
        outer_index /= count[axis];
      }
      const auto* row = static_cast<const std::uint8_t*>(array.data) + offset * value_size;
      shuffle_row<Word>(row, stride, row_length, value_count, planes + row_begin);
    }
  });
}

void unshuffle_bytes(ByteSpan planes, int value_size, void* values) {
  dispatch_word_type(value_size, [&]<class Word>(Word) {
    const size_t value_count = planes.size() / sizeof(Word);
    run_vectorised([=, source = planes.data()](auto) INSITU_LAMBDA {
#pragma GCC ivdep
      for (size_t k = 0; k < value_count; ++k) {
        Word word = 0;
#pragma GCC unroll 8
        for (size_t byte = 0; byte < sizeof(Word); ++byte) word |= Word(source[byte * value_count + k]) << 8 * byte;
        std::memcpy(static_cast<char*>(values) + k * sizeof(Word), &word, sizeof(Word));
      }
    });
  });
}

}  // namespace insitu
