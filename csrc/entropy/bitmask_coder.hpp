// A lossless coder for a time series of bitmasks.
#pragma once

#include <array>

#include "core/bitmask.hpp"
#include "entropy/range_coder.hpp"

namespace insitu {

// Each word is predicted from the previous mask, or in the first mask from the row above. A mispredicted word is coded
// bit by bit, with an adaptive model for each pattern of neighbouring bits. Where those are uniform, one flag codes a
// full byte.
class BitmaskCoder {
 public:
  // Appends `mask` to `out`, as a length-prefixed stream.
  void encode(const Bitmask& mask, ByteWriter& out) { out.write_length_prefixed(encode_stream(mask)); }
  // Reads the next mask, which has `extent`, from `in`. The result is valid until the next call.
  const Bitmask& decode(ByteReader& in, const Extent& extent) {
    return decode_stream(in.read_length_prefixed(), extent);
  }
  // The same two, without the length prefix.
  Bytes encode_stream(const Bitmask& mask);
  const Bitmask& decode_stream(ByteSpan stream, const Extent& extent);
  // Returns the last mask that was coded.
  const Bitmask& get_latest() const { return previous_mask_; }

 private:
  // The words that were coded before the current one. Each that does not exist has a substitute: see code_mask.
  struct Neighbourhood {
    std::uint64_t prediction;
    std::uint64_t above;           // At row j - 1.
    std::uint64_t behind;          // At plane i - 1.
    std::uint64_t previous;        // In the previous mask.
    std::uint64_t previous_above;  // In the previous mask, at row j - 1.
    bool left_bit;                 // The last bit of the word to the left.
  };

  // These both encode and decode, depending on `coder`: see AdaptiveBitModel::code_flag.
  template <class Coder>
  std::uint64_t code_word(const Neighbourhood& neighbourhood, std::uint64_t input_word, int bit_count, Coder coder);
  template <class Coder>
  void code_mask(Bitmask& mask, Coder coder);

  Bitmask previous_mask_;
  std::array<AdaptiveBitModel, 8> word_models_;  // Whether a word differs from its prediction.
  std::array<AdaptiveBitModel, 2> byte_models_;  // Whether a byte differs from its uniform neighbourhood.
  std::array<AdaptiveBitModel, 512> bit_models_;
};

}  // namespace insitu
