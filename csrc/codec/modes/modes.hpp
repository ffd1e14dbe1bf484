// The constructors of each FieldMode's codec. Use them through make_field_encoder and make_field_decoder.
#pragma once

#include "codec/field_codec.hpp"

namespace insitu {

std::unique_ptr<FieldEncoder> make_coarse_encoder(const CodecConfig& config, bool is_stateless);
std::unique_ptr<FieldDecoder> make_coarse_decoder();

std::unique_ptr<FieldEncoder> make_bounded_encoder(const CodecConfig& config, bool is_stateless);
std::unique_ptr<FieldDecoder> make_bounded_decoder();

std::unique_ptr<FieldEncoder> make_constant_encoder(const CodecConfig& config, bool is_stateless);
std::unique_ptr<FieldDecoder> make_constant_decoder();

std::unique_ptr<FieldEncoder> make_lossless_encoder(const CodecConfig& config, bool is_stateless);
std::unique_ptr<FieldDecoder> make_lossless_decoder();

std::unique_ptr<FieldEncoder> make_quality_encoder(const CodecConfig& config, bool is_stateless);

std::unique_ptr<FieldEncoder> make_logarithmic_encoder(const CodecConfig& config, bool is_stateless);
std::unique_ptr<FieldDecoder> make_logarithmic_decoder();

std::unique_ptr<FieldEncoder> make_integer_encoder(const CodecConfig& config, bool is_stateless);
std::unique_ptr<FieldDecoder> make_integer_decoder();

}  // namespace insitu
