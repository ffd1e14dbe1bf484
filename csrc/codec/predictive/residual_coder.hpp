// Entropy-codes a sub-lattice's quantisation indices in pairs, with adaptive probabilities.
//
// The neighbouring magnitudes select a pair's context. Where they are large, the low bits of each index are noise, and
// bypass the range coder. Where they are small, one significance flag stands for a group of zeros.
#pragma once

#include <memory>

#include "entropy/bit_stream.hpp"
#include "entropy/range_coder.hpp"

namespace insitu {

constexpr int kPairsPerGroup = 8;

// The probabilities of the 16 × 16 pair symbols in each context, from the counts so far.
class PairModel {
 public:
  static constexpr int kContextCount = 14;
  static constexpr int kSymbolCount = 256;
  static constexpr int kProbabilityBits = 20;
  static constexpr int kTablePitch = kSymbolCount + 1;
  static constexpr int kFlagContextCount = 40;
  static constexpr int kLookupBits = 8;

  PairModel();
  // Call after each sub-lattice, with the `pair_count` that it added to `counts`. Rebuilds the tables periodically, and
  // `first_symbols` too if `is_decoder`.
  void update(int pair_count, bool is_decoder);

  std::uint32_t counts[kContextCount * kTablePitch] = {};
  std::uint32_t cumulative_frequencies[kContextCount * kTablePitch];
  std::uint8_t first_symbols[kContextCount][1 << kLookupBits];  // For each value of a position's top bits.
  AdaptiveBitModel group_flags[kFlagContextCount];

 private:
  void rebuild_tables(bool is_decoder);

  int pairs_since_rebuild_ = 0;
  int rebuild_interval_ = 64;
  std::uint32_t count_totals_[kContextCount];  // At the last rebuild.
};

// The magnitudes of each pair and each group of pairs in a sub-lattice.
class IndexMagnitudes {
 public:
  // Zeroes them for `size` indices in rows of `pitch`, with a margin of one row at both ends.
  void reset(int size, int pitch);
  std::int32_t* get_pairs() { return pairs_.data() + margin_; }
  std::int32_t* get_groups() { return groups_.data() + margin_; }

 private:
  int margin_ = 0;
  std::vector<std::int32_t> pairs_;
  std::vector<std::int32_t> groups_;
};

// The quantisation indices of one sub-lattice, and the magnitudes that form their contexts.
template <class W>
struct IndexPlane {
  W* indices;                   // Integers in a floating-point type, followed by zeros up to a whole group.
  int size;                     // Even.
  int pitch;                    // Even.
  IndexMagnitudes& magnitudes;  // The coder fills these.
  IndexMagnitudes& previous_plane;
  IndexMagnitudes& last_coded;                         // Of the sub-lattice that was coded just before.
  std::array<const char*, 2> prefetch_addresses = {};  // Memory that the next sub-lattice reads.
};

class PairEncoder {
 public:
  // `max_symbol_count` bounds the symbols that all users write to `range_encoder`.
  PairEncoder(PairModel& model, Index max_symbol_count);

  template <class W>
  void encode(IndexPlane<W> plane);
  // Appends the range-coded and the raw stream to `out`, padded to `min_bytes` in total.
  void finish(Index min_bytes, ByteWriter& out);

 private:
  PairModel& model_;
  std::unique_ptr<std::uint32_t[]> output_words_;
  BitWriter raw_bits_;

 public:
  RangeEncoder range_encoder;  // Writes to output_words_, so it is initialised after it.
};

class PairDecoder {
 public:
  // Takes both streams from `in`.
  PairDecoder(PairModel& model, ByteReader& in)
      : range_decoder(in.read_length_prefixed()), raw_bits_(in.read_length_prefixed()), model_(model) {}

  template <class W>
  void decode(IndexPlane<W> plane);

  RangeDecoder range_decoder;

 private:
  BitReader raw_bits_;
  PairModel& model_;
};

}  // namespace insitu
