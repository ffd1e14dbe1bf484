// Decodes what the records of one block hold outside their tile groups, in the order in which they were written.
#pragma once

#include "codec/field_codec.hpp"
#include "codec/reading/record_sequence.hpp"

namespace insitu {

class RecordFields;

class BlockDecoder {
 public:
  // Decodes the record of `fields`. If it needs_block_history, it must be a keyframe or follow the last record, or this
  // throws CorruptRecordError. Unless `keeps_result`, it only updates the history and returns null.
  std::shared_ptr<DecodedBlock> decode(const RecordFields& fields, bool keeps_result);
  // Returns an estimate of the history's size.
  size_t get_byte_count() const { return sizeof *this + history_byte_count_; }

 private:
  struct FieldState {
    FieldMode mode = FieldMode::coarse;     // Of `decoder`.
    std::unique_ptr<FieldDecoder> decoder;  // Null if the last step had no codec data.
    MaskCoders mask_coders;
  };

  void decode_field(const StoredField& stored, SectionReaders& sections, DecodeMode decode_mode, DecodedBlock& block);

  RecordSequence sequence_;
  std::map<Index, FieldState> field_states_;
  size_t history_byte_count_ = 0;
};

}  // namespace insitu
