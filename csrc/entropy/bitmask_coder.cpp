#include "entropy/bitmask_coder.hpp"

#include <memory>

namespace insitu {
namespace {

constexpr int kWordBits = Bitmask::kWordBits;

// A stream is padded to at least one byte for this many words, so that a tiny record cannot demand a huge allocation.
constexpr Index kMaxWordsPerByte = 4096;

Index get_min_stream_size(const Extent& extent) {
  return extent[0] * extent[1] * ceil_div(extent[2], kWordBits) / kMaxWordsPerByte;
}

}  // namespace

// Codes the low `bit_count` bits of a mispredicted word, and returns it. Decoding ignores `input_word`.
template <class Coder>
std::uint64_t BitmaskCoder::code_word(const Neighbourhood& neighbourhood, std::uint64_t input_word, int bit_count,
                                      Coder coder) {
  const auto [prediction, above, behind, previous, previous_above, left_bit] = neighbourhood;
  const std::uint64_t set_in_either = prediction | above;
  const std::uint64_t set_in_both = prediction & above;
  std::uint64_t word = 0;
  unsigned left_bits = 0b11 * left_bit;  // The two bits before the current one.
  for (int first_bit = 0; first_bit < bit_count; first_bit += 8) {
    const std::uint64_t byte_mask = 0xFFull << first_bit;
    const std::uint64_t window = byte_mask | byte_mask << 1;
    const bool is_uniform =
        left_bits ? left_bits == 0b11 && (set_in_both & window) == window : !(set_in_either & window);
    if (is_uniform) {
      const std::uint64_t uniform_byte = left_bits ? byte_mask : 0;
      const bool has_mispredicted_bit = (word ^ prediction) & ((1ull << first_bit) - 1);
      if (!byte_models_[has_mispredicted_bit].code_flag(coder, (input_word & byte_mask) != uniform_byte)) {
        word |= uniform_byte;
        continue;
      }
    }
    for (int k = first_bit; k < std::min(first_bit + 8, bit_count); ++k) {
      const unsigned previous_bits = (k ? previous >> (k - 1) : previous << 1) & 0b111;
      const unsigned context = left_bits | (above >> k & 0b11) << 2 | (behind >> k & 1) << 4 |
                               (previous_above >> k & 1) << 5 | previous_bits << 6;
      const bool bit = bit_models_[context].code_flag(coder, input_word >> k & 1);
      word |= std::uint64_t(bit) << k;
      left_bits = (2 * left_bits + bit) & 0b11;
    }
  }
  return word;
}

// Codes the words of `mask` in C order, and overwrites each with the coded word.
template <class Coder>
void BitmaskCoder::code_mask(Bitmask& mask, Coder coder) {
  const Index row_pitch = mask.words_per_row;
  const Index plane_pitch = mask.extent[1] * row_pitch;
  const Index column_count = mask.extent[2];
  std::uint64_t* const words = mask.words.data();
  const std::uint64_t* const previous_words = previous_mask_ ? previous_mask_.words.data() : nullptr;
  std::vector<int> is_mispredicted_above(row_pitch);
  bool is_mispredicted = false;  // Of the last coded word.
  const Box word_box = make_box({mask.extent[0], mask.extent[1], row_pitch});
  for_each_index(word_box, [&](Index i, Index j, Index word_index) INSITU_LAMBDA {
    const Index offset = i * plane_pitch + j * row_pitch + word_index;
    const Index bit_count = std::min<Index>(column_count - kWordBits * word_index, kWordBits);
    const std::uint64_t behind = i ? words[offset - plane_pitch] : 0;
    const std::uint64_t above = j ? words[offset - row_pitch] : behind;
    const std::uint64_t prediction = previous_words ? previous_words[offset] : above;
    const std::uint64_t input_word = words[offset];
    const bool is_uniform = (prediction == 0) | (prediction == ~0ull >> (kWordBits - bit_count));
    const int context = 4 * is_uniform + 2 * is_mispredicted_above[word_index] + is_mispredicted;
    is_mispredicted = word_models_[context].code_flag(coder, input_word != prediction);
    is_mispredicted_above[word_index] = is_mispredicted;
    if (!is_mispredicted) {
      words[offset] = prediction;
      return;
    }
    const Neighbourhood neighbourhood{
        .prediction = prediction,
        .above = above,
        .behind = behind,
        .previous = previous_words ? prediction : behind,
        .previous_above = previous_words && j ? previous_words[offset - row_pitch] : above << 1,
        .left_bit = word_index && words[offset - 1] >> (kWordBits - 1),
    };
    words[offset] = code_word(neighbourhood, input_word, bit_count, coder);
  });
}

Bytes BitmaskCoder::encode_stream(const Bitmask& mask) {
  // Each bit, byte and word has at most one flag, and a flag takes at most half of an output word.
  constexpr int kMaxFlagsPerWord = 1 + kWordBits / 8;
  constexpr int kPaddingWords = 8;
  const size_t max_flag_count = get_volume(mask.extent) + kMaxFlagsPerWord * mask.words.size();
  const auto buffer = std::make_unique_for_overwrite<std::uint32_t[]>(max_flag_count / 2 + kPaddingWords);
  RangeEncoder encoder(buffer.get());
  Bitmask coded_mask = mask;
  code_mask(coded_mask, [&](std::uint32_t false_probability, bool flag) {
    encoder.encode_flag(flag, false_probability);
    return flag;
  });
  Bytes stream = encoder.finish();
  stream.resize(std::max<Index>(stream.size(), get_min_stream_size(mask.extent)));
  previous_mask_ = std::move(coded_mask);
  return stream;
}

const Bitmask& BitmaskCoder::decode_stream(ByteSpan stream, const Extent& extent) {
  if (std::ssize(stream) < get_min_stream_size(extent)) {
    throw CorruptRecordError(concat("mask stream size ", stream.size(), " is below the minimum of ",
                                    get_min_stream_size(extent), " bytes for ", get_volume(extent), " points"));
  }
  RangeDecoder decoder(stream);
  Bitmask mask(extent);
  code_mask(mask, [&](std::uint32_t false_probability, bool) { return decoder.decode_flag(false_probability); });
  previous_mask_ = std::move(mask);
  return previous_mask_;
}

}  // namespace insitu
