// FieldMode::lossless: all values of one field as byte planes, which the frame's compressor then shrinks.
#include "codec/modes/modes.hpp"
#include "codec/reading/record_fields.hpp"
#include "kernels/byte_shuffle.hpp"

namespace insitu {
namespace {

class LosslessEncoder final : public FieldEncoderBase<LosslessEncoder> {
 public:
  bool uses_history() const override { return false; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters& sections) {
    std::vector<T> host_buffer;
    const View<const T> values = input.original.get_host_view(make_box(input.original.view.extent), host_buffer);
    write_byte_planes(values, sections[SectionTag::lossless]);
    return 0;
  }
};

class LosslessDecoder final : public FieldDecoder {
 public:
  void decode(SectionReaders& sections, const FieldDecoderOutput& output) override {
    const Extent extent = get_block_extent(output.block.layout.get_axes());
    dispatch_float_type(output.block.layout.type, [&]<class T>(T) {
      const ByteSpan planes = sections.get_reader(SectionTag::lossless).read_bytes(get_volume(extent) * sizeof(T));
      if (!output.is_materialized()) return;
      unshuffle_bytes(planes, sizeof(T), output.block.allocate_field_values<T>(output.stored.header.field_index).data);
    });
  }
};

}  // namespace

std::unique_ptr<FieldEncoder> make_lossless_encoder(const CodecConfig&, bool) {
  return std::make_unique<LosslessEncoder>();
}

std::unique_ptr<FieldDecoder> make_lossless_decoder() { return std::make_unique<LosslessDecoder>(); }

}  // namespace insitu
