// FieldMode::constant: the whole range is within the error bound, so the mean in the field header replaces every
// inlier.
#include <cmath>

#include "codec/modes/modes.hpp"

namespace insitu {
namespace {

class ConstantEncoder final : public FieldEncoderBase<ConstantEncoder> {
 public:
  bool uses_history() const override { return false; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters&) {
    return get_bounded_sketch_rmse(input.plan, input.metadata.header.range);
  }
};

// Returns the mean in `header`, or the next value above it if the mean is the fill value.
template <class T>
T get_constant(const FieldHeader& header) {
  const T low = header.range.low;
  const T high = header.range.high;
  const T mean = std::clamp(T(header.range.low + header.mean * header.range.get_width()), low, high);
  return mean == header.fill_value ? std::nextafter(mean, high) : mean;
}

class ConstantDecoder final : public FieldDecoder {
 public:
  // Collapses the decoded range to the constant. FieldPart then gives it to every inlier.
  void decode(SectionReaders&, const FieldDecoderOutput& output) override {
    FieldHeader& header = output.field.metadata.header;
    const double constant =
        dispatch_float_type(output.block.layout.type, [&]<class T>(T) { return double(get_constant<T>(header)); });
    header.range = {constant, constant};
  }
};

}  // namespace

std::unique_ptr<FieldEncoder> make_constant_encoder(const CodecConfig&, bool) {
  return std::make_unique<ConstantEncoder>();
}

std::unique_ptr<FieldDecoder> make_constant_decoder() { return std::make_unique<ConstantDecoder>(); }

}  // namespace insitu
