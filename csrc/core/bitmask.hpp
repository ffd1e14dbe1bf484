// A three-dimensional grid of bits.
#pragma once

#include <bit>
#include <vector>

#include "core/geometry.hpp"

namespace insitu {

// Each row starts a new word, and the bits past its end are 0.
struct Bitmask {
  static constexpr int kWordBits = 64;

  Extent extent{};
  Index words_per_row = 0;
  std::vector<std::uint64_t> words;

  Bitmask() = default;
  // Allocates a mask of `extent` with all bits 0.
  explicit Bitmask(const Extent& extent)
      : extent(extent), words_per_row(ceil_div(extent[2], kWordBits)), words(extent[0] * extent[1] * words_per_row) {}

  // Whether the mask is allocated.
  explicit operator bool() const { return !words.empty(); }

  // Returns the index in `words` of the first word of row (i, j).
  Index get_row_offset(Index i, Index j) const { return (i * extent[1] + j) * words_per_row; }

  bool operator()(Index i, Index j, Index k) const {
    return words[get_row_offset(i, j) + k / kWordBits] >> k % kWordBits & 1;
  }

  void set_bit(Index i, Index j, Index k) { words[get_row_offset(i, j) + k / kWordBits] |= 1ull << k % kWordBits; }

  // Calls visit(Span) for each run of ones in row (i, j). Runs are split at word boundaries.
  template <class Visit>
  void for_each_run(Index i, Index j, Visit visit) const {
    for (Index word_index = 0; word_index < words_per_row; ++word_index) {
      // Adding the lowest set bit clears the lowest run.
      for (std::uint64_t word = words[get_row_offset(i, j) + word_index]; word; word &= word + (word & -word)) {
        const int first_bit = std::countr_zero(word);
        const Index begin = kWordBits * word_index + first_bit;
        visit(Span{begin, begin + std::countr_one(word >> first_bit)});
      }
    }
  }
};

}  // namespace insitu
