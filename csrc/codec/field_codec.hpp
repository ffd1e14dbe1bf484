// The interface between the block encoder and decoder and the codec of each FieldMode.
//
// To add a codec, add its FieldMode, implement both classes in one file in modes/, list its two constructors in
// modes/modes.hpp and field_codec.cpp, and select it in plan_field.
#pragma once

#include <map>
#include <memory>

#include "codec/config.hpp"
#include "codec/masks/field_metadata.hpp"
#include "codec/rate_control.hpp"
#include "codec/reading/decoded_block.hpp"

namespace insitu {

// The sections of the record that is being encoded. Each field appends its data.
using SectionWriters = std::map<SectionTag, ByteWriter>;

// One field of one block at one step.
template <class T>
struct FieldEncoderInput {
  const FieldSource<T>& original;  // The caller's values.
  const FieldSource<T>& field;     // The values to which `inlier_filter` applies. See MaskedField.
  ValidFilter<T> inlier_filter;
  const FieldMetadata& metadata;
  std::vector<T>&
      cell_means;  // Under the mean filter, with NaN for fully masked cells. The encoder may overwrite them.
  MaskCoders& mask_coders;
  const Layout& layout;
  const FieldPlan& plan;
  Index step;
  bool is_keyframe;
};

// Encodes one field, step after step. An instance lives for as long as the field keeps its FieldMode. It is not called
// for a field whose header and masks already determine every value.
class FieldEncoder {
 public:
  virtual ~FieldEncoder() = default;

  // Appends the field in `input` to `sections`. Returns the RMSE that the field's error sketch should resolve.
  virtual double encode(const FieldEncoderInput<float>& input, SectionWriters& sections) = 0;
  virtual double encode(const FieldEncoderInput<double>& input, SectionWriters& sections) = 0;
  // Returns whether the output between keyframes may depend on earlier steps.
  virtual bool uses_history() const = 0;
  // Returns an independent copy, with the same history.
  virtual std::unique_ptr<FieldEncoder> clone() const = 0;
};

// Implements FieldEncoder for a copyable `Derived` with the member template encode_field(input, sections).
template <class Derived>
class FieldEncoderBase : public FieldEncoder {
 public:
  double encode(const FieldEncoderInput<float>& input, SectionWriters& sections) final {
    return static_cast<Derived&>(*this).encode_field(input, sections);
  }
  double encode(const FieldEncoderInput<double>& input, SectionWriters& sections) final {
    return static_cast<Derived&>(*this).encode_field(input, sections);
  }
  std::unique_ptr<FieldEncoder> clone() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }
};

// The unread part of each section of the record that is being decoded. Each field consumes its data.
class SectionReaders {
 public:
  // `record` must outlive this object.
  explicit SectionReaders(const Record& record);

  // Returns the reader of section `tag`, which is empty if the record has no such section.
  ByteReader& get_reader(SectionTag tag);
  // Returns the boundary residuals of the field `field_index`, which only some fields have.
  std::optional<ByteSpan> find_boundary_residuals(Index field_index) const;

  const Record& record;

 private:
  std::map<SectionTag, ByteReader> readers_;
  std::map<Index, ByteSpan> boundary_residuals_;
};

enum class DecodeMode {
  materialize,  // Produce the cell means or values.
  state_only,   // Only advance the history that predicts the next record.
};

struct StoredField;

// Where one field is decoded to.
struct FieldDecoderOutput {
  const StoredField& stored;
  DecodedBlock& block;
  DecodedField& field;  // In block.fields, with its metadata already read.
  MaskCoders& mask_coders;
  DecodeMode decode_mode;

  bool is_materialized() const { return decode_mode == DecodeMode::materialize; }
};

// Decodes what the FieldEncoder of the same FieldMode wrote outside tile groups. It lives for as long as the field has
// such data in that mode.
class FieldDecoder {
 public:
  virtual ~FieldDecoder() = default;

  // Reads one field from `sections`. It sets output.field.cell_means, or fills output.block.allocate_field_values.
  virtual void decode(SectionReaders& sections, const FieldDecoderOutput& output) = 0;
};

// Returns whether a field in `mode` with `header` has data for its codec, beyond the header and the masks.
inline bool has_codec_data(FieldMode mode, const FieldHeader& header) {
  return mode == FieldMode::lossless || header.range.has_width();
}

// Creates the encoder of `mode`. With `is_stateless`, it will encode a single keyframe and need not keep history.
std::unique_ptr<FieldEncoder> make_field_encoder(FieldMode mode, const CodecConfig& config, bool is_stateless);
// Creates the decoder of `mode`, which is not the quality mode: TileGroupDecoder decodes that.
std::unique_ptr<FieldDecoder> make_field_decoder(FieldMode mode);

}  // namespace insitu
