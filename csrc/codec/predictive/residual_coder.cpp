#include "codec/predictive/residual_coder.hpp"

#include <cmath>

#include "core/simd.hpp"
#include "core/value_filter.hpp"

namespace insitu {
namespace {

constexpr int kAlphabetSize = 16;           // Of one index of a pair.
constexpr int kEscape = kAlphabetSize - 1;  // A gamma code follows in the raw stream.
constexpr int kGroupsPerBatch = 32;
constexpr int kMaxPairMagnitude = 1 << 26;
constexpr int kMaxGroupMagnitude = 12;
constexpr int kMaxRebuildInterval = 16384;
constexpr int kMaxCountTotal = 1 << 16;  // Beyond it, a context's counts are halved.
constexpr int kPriorPairCount = 32;
constexpr int kMaxRawWritesPerPair = 5;
constexpr int kMaxQuietSum = 12;  // Below this sum of neighbours, the decoder tests for two zeros before it divides.
constexpr int kTablePitch = PairModel::kTablePitch;

// Returns, for each context, the counts of kPriorPairCount pairs of geometrically distributed indices.
const float* get_prior_counts() {
  static const std::vector<float> table = [] {
    std::vector<float> counts;
    for (int context = 0; context < PairModel::kContextCount; ++context) {
      const double mean = std::ldexp(2 + context % 2, context / 2) / 32;
      const double ratio = mean / (1 + mean);
      double probabilities[kAlphabetSize];
      double tail = 1;
      for (int value = 0; value < kAlphabetSize; ++value) {
        probabilities[value] = value < kEscape ? tail * (1 - ratio) : tail;
        tail *= ratio;
      }
      for (const double first : probabilities) {
        for (const double second : probabilities) counts.push_back(kPriorPairCount * first * second + 0x1p-40);
      }
    }
    return counts;
  }();
  return table.data();
}

// There are two contexts for each octave of the neighbouring magnitudes. Beyond the last two, low bits are raw.
struct PairContext {
  int index;
  int table_offset;
  int raw_bit_count;

  INSITU_INLINE explicit PairContext(int neighbour_sum) {
    const int half_octaves = (std::bit_cast<int>(float(neighbour_sum + 1)) >> 22) - (std::bit_cast<int>(1.0f) >> 22);
    raw_bit_count = std::max(half_octaves - (PairModel::kContextCount - 2), 0) >> 1;
    index = half_octaves - 2 * raw_bit_count;
    table_offset = index * kTablePitch;
  }
};

// The weighted sums of magnitudes that encoder and decoder both have before they code a group or a pair.
struct Neighbourhood {
  std::int32_t* pairs;
  std::int32_t* groups;
  const std::int32_t* previous_plane_pairs;
  const std::int32_t* previous_plane_groups;
  const std::int32_t* last_coded_pairs;
  const std::int32_t* last_coded_groups;
  int pairs_per_row;
  int groups_per_row;

  template <class W>
  explicit Neighbourhood(const IndexPlane<W>& plane)
      : pairs(plane.magnitudes.get_pairs()),
        groups(plane.magnitudes.get_groups()),
        previous_plane_pairs(plane.previous_plane.get_pairs()),
        previous_plane_groups(plane.previous_plane.get_groups()),
        last_coded_pairs(plane.last_coded.get_pairs()),
        last_coded_groups(plane.last_coded.get_groups()),
        pairs_per_row(plane.size > plane.pitch ? plane.pitch / 2 : 2),
        groups_per_row(std::max((pairs_per_row + kPairsPerGroup / 2) / kPairsPerGroup, 1)) {}

  INSITU_INLINE int get_group_context(int group) const {
    return 2 * (groups[group - groups_per_row] + previous_plane_groups[group]) + groups[group - 1] +
           previous_plane_groups[group + groups_per_row] + last_coded_groups[group];
  }
  // Sums the neighbours of `pair` in earlier sub-lattices.
  INSITU_INLINE int sum_earlier_neighbours(int pair) const {
    return 3 * previous_plane_pairs[pair] + previous_plane_pairs[pair - 1] + previous_plane_pairs[pair + 1] +
           previous_plane_pairs[pair + pairs_per_row] + 2 * last_coded_pairs[pair];
  }
  // Sums the neighbours of `pair` in the previous row of this sub-lattice.
  INSITU_INLINE int sum_upper_neighbours(int pair) const {
    return 3 * pairs[pair - pairs_per_row] + 2 * pairs[pair - pairs_per_row + (pairs_per_row > 1)];
  }
  // Sums the causal neighbours of `pair` in this sub-lattice.
  INSITU_INLINE int sum_causal_neighbours(int pair) const { return 3 * pairs[pair - 1] + sum_upper_neighbours(pair); }
};

template <class W>
INSITU_INLINE int get_pair_magnitude(W first, W second) {
  return std::min(std::fabs(first) + std::fabs(second), W(kMaxPairMagnitude));
}

INSITU_INLINE int get_group_magnitude(const std::int32_t* pair_magnitudes) {
  int sum = 0;
  for (int pair = 0; pair < kPairsPerGroup; ++pair) sum += pair_magnitudes[pair];
  return std::min(sum, kMaxGroupMagnitude);
}

// Maps the indices 0, 1, -1, 2, -2 to 0, 1, 2, 3, 4.
template <class W>
INSITU_INLINE BitPattern<W> encode_zigzag(W index) {
  return std::make_signed_t<BitPattern<W>>(std::fabs(2 * index - W(0.5)));
}

template <class W>
INSITU_INLINE W decode_zigzag(std::uint64_t code) {
  return std::int64_t((code + 1) / 2) * (2 * std::int64_t(code & 1) - 1);
}

// What the decoder looks up for a pair without an escape or raw bits.
struct DecodingTables {
  static constexpr std::uint8_t kHasEscape = 255;

  std::array<std::uint8_t, (1 << PairModel::kContextCount / 2) - 1> contexts;  // By the sum of the neighbours.
  std::array<std::uint8_t, PairModel::kSymbolCount> magnitudes;                // By symbol, or kHasEscape.
  std::array<float, kAlphabetSize> indices;                                    // By zigzag code.

  DecodingTables() {
    for (size_t sum = 0; sum < contexts.size(); ++sum) contexts[sum] = PairContext(sum).index;
    for (int code = 0; code < kAlphabetSize; ++code) indices[code] = decode_zigzag<float>(code);
    for (int symbol = 0; symbol < PairModel::kSymbolCount; ++symbol) {
      const int first = symbol / kAlphabetSize;
      const int second = symbol % kAlphabetSize;
      magnitudes[symbol] =
          std::max(first, second) == kEscape ? kHasEscape : get_pair_magnitude(indices[first], indices[second]);
    }
  }
};

}  // namespace

PairModel::PairModel() {
  std::ranges::fill(count_totals_, ~0u);
  rebuild_tables(true);
}

void PairModel::update(int pair_count, bool is_decoder) {
  pairs_since_rebuild_ += pair_count;
  if (pairs_since_rebuild_ < rebuild_interval_) return;
  pairs_since_rebuild_ = 0;
  rebuild_interval_ = std::min(rebuild_interval_ + rebuild_interval_ / 2, kMaxRebuildInterval);
  rebuild_tables(is_decoder);
}

void PairModel::rebuild_tables(bool is_decoder) {
  run_vectorised([&](auto) INSITU_LAMBDA {
    for (int context = 0; context < kContextCount; ++context) {
      std::uint32_t* context_counts = counts + context * kTablePitch;
      std::uint32_t* cumulative = cumulative_frequencies + context * kTablePitch;
      std::uint32_t total = 0;
      for (int symbol = 0; symbol < kSymbolCount; ++symbol) total += context_counts[symbol];
      if (total == count_totals_[context]) continue;

      const float* prior = get_prior_counts() + context * kSymbolCount;
      const float scale = float((1 << kProbabilityBits) - 2 * kSymbolCount) / float(total + kPriorPairCount);
      int frequencies[kSymbolCount];
      for (int symbol = 0; symbol < kSymbolCount; ++symbol)
        frequencies[symbol] = 1 + int((float(int(context_counts[symbol])) + prior[symbol]) * scale);
      std::uint32_t remaining = 1 << kProbabilityBits;
      cumulative[kSymbolCount] = remaining;
      for (int symbol = kSymbolCount - 1; symbol > 0; --symbol) {
        remaining -= frequencies[symbol];
        cumulative[symbol] = remaining;
      }
      cumulative[0] = 0;  // The pair of zeros takes the remainder.

      if (is_decoder) {
        int symbol = 0;
        for (std::uint32_t top_bits = 0; top_bits < 1 << kLookupBits; ++top_bits) {
          while (cumulative[symbol + 1] <= top_bits << (kProbabilityBits - kLookupBits)) ++symbol;
          first_symbols[context][top_bits] = symbol;
        }
      }
      if (total > kMaxCountTotal) {
        for (int symbol = 0; symbol < kSymbolCount; ++symbol) {
          total -= context_counts[symbol] / 2;
          context_counts[symbol] -= context_counts[symbol] / 2;
        }
      }
      count_totals_[context] = total;
    }
  });
}

void IndexMagnitudes::reset(int size, int pitch) {
  margin_ = size > pitch ? pitch / 2 + 2 * kPairsPerGroup : 2 * kPairsPerGroup;
  pairs_.assign(size / 2 + 2 * margin_, 0);
  groups_.assign(size / 2 / kPairsPerGroup + 2 * margin_, 0);
}

PairEncoder::PairEncoder(PairModel& model, Index max_symbol_count)
    : model_(model),
      output_words_(std::make_unique_for_overwrite<std::uint32_t[]>(max_symbol_count + 3)),
      range_encoder(output_words_.get()) {}

template <class W>
void PairEncoder::encode(IndexPlane<W> plane) {
  raw_bits_.reserve(kMaxRawWritesPerPair * (plane.size / 2 + kPairsPerGroup));
  int total_pair_count = 0;
  run_vectorised([&](auto) INSITU_LAMBDA {
    const int group_count = ceil_div(plane.size, 2 * kPairsPerGroup);
    const Neighbourhood neighbours(plane);
    const W* __restrict indices = plane.indices;
    for (int pair = 0; pair < group_count * kPairsPerGroup; ++pair)
      neighbours.pairs[pair] = get_pair_magnitude(indices[2 * pair], indices[2 * pair + 1]);
    for (int group = 0; group < group_count; ++group)
      neighbours.groups[group] = get_group_magnitude(neighbours.pairs + group * kPairsPerGroup);
    // Local copies stay in registers.
    RangeEncoder out = range_encoder;
    BitWriter::Cursor raw_out = raw_bits_.cursor;
    PairModel& model = model_;
    int pair_count = 0;

    // Each batch first computes its contexts and symbols, which vectorises, and then codes them.
    for (int first_group = 0; first_group < group_count; first_group += kGroupsPerBatch) {
      const int batch_size = std::min(group_count - first_group, kGroupsPerBatch);
      int flag_contexts[kGroupsPerBatch];
      for (int group = 0; group < batch_size; ++group)
        flag_contexts[group] = neighbours.get_group_context(first_group + group);
      int coded_groups[kGroupsPerBatch];  // Those that no flag marks as all zeros.
      int coded_group_count = 0;
      for (int group = 0; group < batch_size; ++group) {
        coded_groups[coded_group_count] = group;
        coded_group_count +=
            (flag_contexts[group] >= PairModel::kFlagContextCount) | (neighbours.groups[first_group + group] != 0);
      }

      int table_offsets[kGroupsPerBatch][kPairsPerGroup];
      int raw_bit_counts[kGroupsPerBatch][kPairsPerGroup];
      BitPattern<W> codes[kGroupsPerBatch][2][kPairsPerGroup];
      int raw_flags[kGroupsPerBatch];  // Bit 0 is set if the group has an escape, and a higher bit if it has raw bits.
      for (int position = 0; position < coded_group_count; ++position) {
        const int group = coded_groups[position];
        int flags = 0;
#pragma GCC unroll 1
        for (int n = 0; n < kPairsPerGroup; ++n) {
          const int pair = (first_group + group) * kPairsPerGroup + n;
          const PairContext context(neighbours.sum_earlier_neighbours(pair) + neighbours.sum_causal_neighbours(pair));
          codes[group][0][n] = encode_zigzag(indices[2 * pair]);
          codes[group][1][n] = encode_zigzag(indices[2 * pair + 1]);
          const int first = std::min<BitPattern<W>>(codes[group][0][n] >> context.raw_bit_count, kEscape);
          const int second = std::min<BitPattern<W>>(codes[group][1][n] >> context.raw_bit_count, kEscape);
          table_offsets[group][n] = context.table_offset + kAlphabetSize * first + second;
          raw_bit_counts[group][n] = context.raw_bit_count;
          flags |= context.raw_bit_count << 1 | (std::max(first, second) == kEscape);
        }
        raw_flags[group] = flags;
      }

      for (int group = 0; group < batch_size; ++group) {
        for (const char* address : plane.prefetch_addresses)
          __builtin_prefetch(address + kCacheLineBytes * (first_group + group), 0, 2);
        if (const int context = flag_contexts[group]; context < PairModel::kFlagContextCount) {
          const bool is_significant = neighbours.groups[first_group + group];
          out.encode_flag(is_significant, model.group_flags[context].false_probability);
          model.group_flags[context].update(is_significant);
          if (!is_significant) continue;
        }
#pragma GCC unroll 8
        for (const int offset : table_offsets[group]) {
          const std::uint32_t start = model.cumulative_frequencies[offset];
          out.encode_interval(start, model.cumulative_frequencies[offset + 1] - start, PairModel::kProbabilityBits);
          ++model.counts[offset];
        }
      }
      pair_count += kPairsPerGroup * coded_group_count;

      for (int position = 0; position < coded_group_count; ++position) {
        const int group = coded_groups[position];
        const bool has_escape = raw_flags[group] & 1;
        for (int n = 0; raw_flags[group] && n < kPairsPerGroup; ++n) {
          const std::uint64_t first = codes[group][0][n];
          const std::uint64_t second = codes[group][1][n];
          const std::uint64_t shift = raw_bit_counts[group][n];
          const std::uint64_t mask = (1ull << shift) - 1;
          if (has_escape && first >> shift >= kEscape) raw_out.write_gamma((first >> shift) - kEscape);
          if (has_escape && second >> shift >= kEscape) raw_out.write_gamma((second >> shift) - kEscape);
          raw_out.write_bits((first & mask) | (second & mask) << shift, 2 * shift);
        }
      }
    }
    range_encoder = out;
    raw_bits_.cursor = raw_out;
    total_pair_count = pair_count;
  });
  model_.update(total_pair_count, false);
}

void PairEncoder::finish(Index min_bytes, ByteWriter& out) {
  const Bytes coded_stream = range_encoder.finish();
  Bytes raw_stream = raw_bits_.finish();
  raw_stream.resize(std::max<Index>(std::ssize(raw_stream), min_bytes - std::ssize(coded_stream)));
  out.write_length_prefixed(coded_stream);
  out.write_length_prefixed(raw_stream);
}

template <class W>
void PairDecoder::decode(IndexPlane<W> plane) {
  static const DecodingTables tables;
  int pair_count = 0;
  run_vectorised([&](auto) INSITU_LAMBDA {
    const int group_count = ceil_div(plane.size, 2 * kPairsPerGroup);
    const Neighbourhood neighbours(plane);
    PairModel& model = model_;
    // Local copies stay in registers.
    RangeDecoder in = range_decoder;
    BitReader raw_in = raw_bits_;
    std::fill_n(plane.indices, 2 * group_count * kPairsPerGroup, W(0));
    std::fill_n(neighbours.pairs, group_count * kPairsPerGroup, 0);
    for (int group = 0; group < group_count; ++group) {
      neighbours.groups[group] = 0;
      if (const int context = neighbours.get_group_context(group); context < PairModel::kFlagContextCount) {
        const bool is_significant = in.decode_flag(model.group_flags[context].false_probability);
        model.group_flags[context].update(is_significant);
        if (!is_significant) continue;
      }
      // Only the left neighbour stays on the chain of dependencies from pair to pair, unless rows are short.
      const int first_pair = group * kPairsPerGroup;
      const bool has_short_rows = neighbours.pairs_per_row <= kPairsPerGroup;
      int sums[kPairsPerGroup];
      for (int n = 0; n < kPairsPerGroup; ++n) sums[n] = neighbours.sum_earlier_neighbours(first_pair + n);
      if (!has_short_rows) {
        for (int n = 0; n < kPairsPerGroup; ++n) sums[n] += neighbours.sum_upper_neighbours(first_pair + n);
      }
      int magnitude = neighbours.pairs[first_pair - 1];
      for (int n = 0; n < kPairsPerGroup; ++n) {
        const int pair = first_pair + n;
        const int sum = sums[n] + 3 * magnitude + (has_short_rows ? neighbours.sum_upper_neighbours(pair) : 0);
        const bool has_raw_bits = sum >= std::ssize(tables.contexts);
        const int context = has_raw_bits ? PairContext(sum).index : tables.contexts[sum];
        const std::uint32_t* cumulative = model.cumulative_frequencies + context * kTablePitch;
        if (sum < kMaxQuietSum && !in.is_at_least(cumulative[1], PairModel::kProbabilityBits)) {
          in.consume_interval(0, cumulative[1], PairModel::kProbabilityBits);
          ++model.counts[context * kTablePitch];
          magnitude = 0;
          continue;
        }
        int symbol = model.first_symbols[context][in.estimate_position(PairModel::kLookupBits)];
        while (symbol < PairModel::kSymbolCount - 1 &&
               in.is_at_least(cumulative[symbol + 1], PairModel::kProbabilityBits))
          ++symbol;
        in.consume_interval(cumulative[symbol], cumulative[symbol + 1] - cumulative[symbol],
                            PairModel::kProbabilityBits);
        ++model.counts[context * kTablePitch + symbol];

        magnitude = tables.magnitudes[symbol];
        W first = tables.indices[symbol / kAlphabetSize];
        W second = tables.indices[symbol % kAlphabetSize];
        if (has_raw_bits || magnitude == DecodingTables::kHasEscape) [[unlikely]] {
          std::uint64_t codes[2] = {std::uint64_t(symbol) / kAlphabetSize, std::uint64_t(symbol) % kAlphabetSize};
          for (auto& code : codes) code += code == kEscape ? raw_in.read_gamma() : 0;
          if (const int raw_bit_count = PairContext(sum).raw_bit_count) {
            for (auto& code : codes) code = code << raw_bit_count | raw_in.read_bits(raw_bit_count);
          }
          first = decode_zigzag<W>(codes[0]);
          second = decode_zigzag<W>(codes[1]);
          magnitude = get_pair_magnitude(first, second);
        }
        plane.indices[2 * pair] = first;
        plane.indices[2 * pair + 1] = second;
        neighbours.pairs[pair] = magnitude;
      }
      neighbours.groups[group] = get_group_magnitude(neighbours.pairs + group * kPairsPerGroup);
      pair_count += kPairsPerGroup;
    }
    range_decoder = in;
    raw_bits_ = raw_in;
  });
  model_.update(pair_count, true);
}

template void PairEncoder::encode(IndexPlane<float>);
template void PairEncoder::encode(IndexPlane<double>);
template void PairDecoder::decode(IndexPlane<float>);
template void PairDecoder::decode(IndexPlane<double>);

}  // namespace insitu
