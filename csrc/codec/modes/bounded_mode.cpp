// FieldMode::bounded: every point, coded by the predictive codec within an absolute error bound.
#include "codec/modes/modes.hpp"
#include "codec/predictive/predictive_codec.hpp"

namespace insitu {
namespace {

class BoundedEncoder final : public FieldEncoderBase<BoundedEncoder> {
 public:
  bool uses_history() const override { return true; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters& sections) {
    const FieldHeader& header = input.metadata.header;
    const Quantiser quantiser =
        Quantiser::find_for_bound(input.plan.quantiser_bound, header.range, input.layout.type).value();
    codec_.encode(input.field, header, quantiser, input.is_keyframe, sections[SectionTag::predictive]);
    return get_bounded_sketch_rmse(input.plan, header.range);
  }

 private:
  PredictiveCodec codec_;
};

class BoundedDecoder final : public FieldDecoder {
 public:
  void decode(SectionReaders& sections, const FieldDecoderOutput& output) override {
    const Extent extent = get_block_extent(output.block.layout.get_axes());
    const FieldMetadata& metadata = output.field.metadata;
    ByteReader& in = sections.get_reader(SectionTag::predictive);
    PredictiveCodec::check_section_size(in, extent);
    dispatch_float_type(output.block.layout.type, [&]<class T>(T) {
      if (!output.is_materialized()) return codec_.decode(in, metadata.header.range, View<T>{nullptr, extent, {}});
      const View<T> values = output.block.allocate_field_values<T>(metadata.header.field_index);
      codec_.decode(in, metadata.header.range, values);
    });
  }

 private:
  PredictiveCodec codec_;
};

}  // namespace

std::unique_ptr<FieldEncoder> make_bounded_encoder(const CodecConfig&, bool) {
  return std::make_unique<BoundedEncoder>();
}

std::unique_ptr<FieldDecoder> make_bounded_decoder() { return std::make_unique<BoundedDecoder>(); }

}  // namespace insitu
