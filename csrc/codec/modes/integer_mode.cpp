// FieldMode::integer: whole numbers, such as labels, coded exactly from their neighbours. See docs/format.md.
#include "codec/modes/modes.hpp"
#include "codec/sampling/direct_error.hpp"
#include "entropy/range_coder.hpp"

namespace insitu {
namespace {

constexpr Index kMaxPointsPerByte = 1 << 14;  // So that a record's size limits what its decoder allocates.
constexpr int kMaxWidth = 18;                 // The bits of a difference between two values.
constexpr Index kMaxWordsPerPoint = 4;

// Both encodes and decodes, depending on `Coder`: see AdaptiveBitModel::code_flag.
template <class Coder>
class IntegerCoder {
 public:
  IntegerCoder(Coder coder, Range range) : coder_(coder), low_(range.low), high_(range.high) {}

  // Codes the C-contiguous `values` of `extent`. A decoder overwrites them.
  void code_values(std::int32_t* values, const Extent& extent) {
    const Index length = extent[2];
    const std::vector<std::int32_t> first_row(length, low_);
    bool was_repeated = false;
    for_each_index(make_box({extent[0], extent[1], 1}), [&](Index i, Index j, Index) {
      std::int32_t* row = values + (i * extent[1] + j) * length;
      const std::int32_t* behind = i > 0 ? row - extent[1] * length : j > 0 ? row - length : first_row.data();
      const std::int32_t* above = j > 0 ? row - length : behind;
      was_repeated = row_models_[was_repeated].code_flag(coder_, std::equal(row, row + length, behind));
      if (was_repeated) {
        std::copy_n(behind, length, row);
      } else {
        code_row(row, above, behind, length);
      }
    });
  }

 private:
  void code_row(std::int32_t* row, const std::int32_t* above, const std::int32_t* behind, Index length) {
    for (Index k = 0; k < length; ++k) {
      const std::int32_t left = k > 0 ? row[k - 1] : above[0];
      const std::int32_t corner = above[k - (k > 0)];
      const int context = (left == above[k]) | (left == behind[k]) << 1 | (left == corner) << 2 |
                          (above[k] == above[k + (k + 1 < length)]) << 3 | (above[k] == behind[k]) << 4 |
                          (above[k] == corner) << 5 | (left == behind[k - (k > 0)]) << 6;
      std::array<AdaptiveBitModel, 3>& models = match_models_[context];
      if (models[0].code_flag(coder_, row[k] == left)) {
        row[k] = left;
      } else if (above[k] != left && models[1].code_flag(coder_, row[k] == above[k])) {
        row[k] = above[k];
      } else if (behind[k] != left && behind[k] != above[k] && models[2].code_flag(coder_, row[k] == behind[k])) {
        row[k] = behind[k];
      } else {
        const std::int32_t prediction = std::clamp(left + above[k] - corner, low_, high_);
        const int activity = std::bit_width<std::uint32_t>(std::abs(left - corner) + std::abs(above[k] - corner));
        row[k] = std::clamp(prediction + code_difference(row[k] - prediction, activity), low_, high_);
      }
    }
  }

  // The magnitude's bit width is unary and adaptive. Its lower bits and the sign are uniform.
  std::int32_t code_difference(std::int32_t difference, int activity) {
    const std::uint32_t magnitude = std::abs(difference);
    int width = 0;
    while (width < kMaxWidth && width_models_[activity][width].code_flag(coder_, magnitude >> width)) ++width;
    if (width == 0) return 0;
    std::int32_t result = 1;
    for (int bit = width - 2; bit >= 0; --bit)
      result = 2 * result + coder_(kFlagProbabilityScale / 2, magnitude >> bit & 1);
    return coder_(kFlagProbabilityScale / 2, difference < 0) ? -result : result;
  }

  Coder coder_;
  std::int32_t low_;
  std::int32_t high_;
  std::array<AdaptiveBitModel, 2> row_models_;
  std::array<std::array<AdaptiveBitModel, 3>, 128> match_models_;
  std::array<std::array<AdaptiveBitModel, kMaxWidth>, kMaxWidth + 1> width_models_;
};

class IntegerEncoder final : public FieldEncoderBase<IntegerEncoder> {
 public:
  bool uses_history() const override { return false; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters& sections) {
    const Extent extent = input.field.view.extent;
    const Range range = input.metadata.header.range;
    std::vector<T> host_buffer;
    const View<const T> values = input.field.get_host_view(make_box(extent), host_buffer);
    std::vector<std::int32_t> integers;
    integers.reserve(get_volume(extent));
    std::int32_t latest = range.low;  // A masked point repeats the value before it.
    for_each_index(make_box(extent), [&](Index i, Index j, Index k) {
      if (input.inlier_filter(values(i, j, k))) latest = values(i, j, k);
      integers.push_back(latest);
    });
    // Pages that are never written take no memory.
    const auto words = std::make_unique_for_overwrite<std::uint32_t[]>(kMaxWordsPerPoint * integers.size() + 64);
    RangeEncoder encoder(words.get());
    const auto encode_flag = [&](std::uint32_t false_probability, bool flag) {
      encoder.encode_flag(flag, false_probability);
      return flag;
    };
    IntegerCoder(encode_flag, range).code_values(integers.data(), extent);
    Bytes payload = encoder.finish();
    payload.resize(std::max(payload.size(), integers.size() / kMaxPointsPerByte));
    sections[SectionTag::integer].write_length_prefixed(payload);
    return write_direct_error(input, values, values, sections);
  }
};

class IntegerDecoder final : public FieldDecoder {
 public:
  void decode(SectionReaders& sections, const FieldDecoderOutput& output) override {
    const ByteSpan payload = sections.get_reader(SectionTag::integer).read_length_prefixed();
    if (!output.is_materialized()) return;
    const Extent extent = get_block_extent(output.block.layout.get_axes());
    const FieldMetadata& metadata = output.field.metadata;
    const Range range = metadata.header.range;
    if (std::max(-range.low, range.high) >= kIntegerModeLimit)
      throw CorruptRecordError(concat("range [", range.low, ", ", range.high, "] is too wide for the integer mode"));
    if (std::ssize(payload) < get_volume(extent) / kMaxPointsPerByte)
      throw CorruptRecordError(concat(payload.size(), " bytes cannot hold ", get_volume(extent), " whole numbers"));
    std::vector<std::int32_t> integers(get_volume(extent));
    RangeDecoder decoder(payload);
    const auto decode_flag = [&](std::uint32_t false_probability, bool) {
      return decoder.decode_flag(false_probability);
    };
    IntegerCoder(decode_flag, range).code_values(integers.data(), extent);
    dispatch_float_type(output.block.layout.type, [&]<class T>(T) {
      const View<T> values = output.block.allocate_field_values<T>(metadata.header.field_index);
      const std::int32_t* next = integers.data();
      for_each_index(make_box(extent), [&](Index i, Index j, Index k) { values(i, j, k) = *next++; });
    });
  }
};

}  // namespace

std::unique_ptr<FieldEncoder> make_integer_encoder(const CodecConfig&, bool) {
  return std::make_unique<IntegerEncoder>();
}

std::unique_ptr<FieldDecoder> make_integer_decoder() { return std::make_unique<IntegerDecoder>(); }

}  // namespace insitu
