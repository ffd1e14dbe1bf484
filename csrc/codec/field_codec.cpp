#include "codec/field_codec.hpp"

#include "codec/modes/modes.hpp"

namespace insitu {
namespace {

struct FieldCodec {
  std::unique_ptr<FieldEncoder> (*make_encoder)(const CodecConfig& config, bool is_stateless);
  std::unique_ptr<FieldDecoder> (*make_decoder)();
};

FieldCodec get_field_codec(FieldMode mode) {
  switch (mode) {
    case FieldMode::coarse:
      return {make_coarse_encoder, make_coarse_decoder};
    case FieldMode::bounded:
      return {make_bounded_encoder, make_bounded_decoder};
    case FieldMode::constant:
      return {make_constant_encoder, make_constant_decoder};
    case FieldMode::quality:
      return {make_quality_encoder, nullptr};
    case FieldMode::logarithmic:
      return {make_logarithmic_encoder, make_logarithmic_decoder};
    case FieldMode::integer:
      return {make_integer_encoder, make_integer_decoder};
    case FieldMode::lossless:
      return {make_lossless_encoder, make_lossless_decoder};
  }
  throw std::logic_error(concat("field mode ", int(mode), " has no codec"));
}

}  // namespace

std::unique_ptr<FieldEncoder> make_field_encoder(FieldMode mode, const CodecConfig& config, bool is_stateless) {
  return get_field_codec(mode).make_encoder(config, is_stateless);
}

std::unique_ptr<FieldDecoder> make_field_decoder(FieldMode mode) { return get_field_codec(mode).make_decoder(); }

SectionReaders::SectionReaders(const Record& record) : record(record) {
  // In format 1, this section starts with the error bound, which read_codings reads.
  if (record.version == 1 && record.has_section(SectionTag::predictive))
    get_reader(SectionTag::predictive).read_fixed<double>();
  for (ByteReader in{record.get_section_or_empty(SectionTag::boundary_residuals)}; !in.remaining.empty();) {
    const Index field_index = in.read_varint("field index of boundary residuals");
    boundary_residuals_[field_index] = in.read_length_prefixed();
  }
}

ByteReader& SectionReaders::get_reader(SectionTag tag) {
  return readers_.try_emplace(tag, ByteReader{record.get_section_or_empty(tag)}).first->second;
}

std::optional<ByteSpan> SectionReaders::find_boundary_residuals(Index field_index) const {
  const auto entry = boundary_residuals_.find(field_index);
  return entry == boundary_residuals_.end() ? std::nullopt : std::optional(entry->second);
}

}  // namespace insitu
