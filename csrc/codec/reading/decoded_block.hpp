// What BlockDecoder gives for one block at one step. FieldPart turns it into values.
#pragma once

#include "codec/sampling/training_samples.hpp"
#include "format/field_coding.hpp"

namespace insitu {

// Uninitialised memory for decoded values.
struct ValueBuffer {
  ValueBuffer() = default;
  explicit ValueBuffer(size_t size) : data(std::make_unique_for_overwrite<std::byte[]>(size)), byte_count(size) {}

  std::unique_ptr<std::byte[]> data;
  size_t byte_count = 0;
};

// A field has tile groups, or values, or cell means that a generator upsamples, or none of these if it is constant.
struct DecodedField {
  FieldMode mode = FieldMode::coarse;
  bool is_tiled = false;  // Its tile groups then hold the masked values.
  FieldMetadata metadata;
  std::vector<double> cell_means;    // Of the block's part of each coarse cell, in C order.
  std::vector<float> inlier_counts;  // Of the same cells, if the field has a mask and no `values`.
  ValueBuffer values;                // In C order, before the exact values are restored. In mode 5, float64 levels.
};

struct DecodedBlock {
  Layout layout;
  std::map<Index, DecodedField> fields;  // By field index. Empty if the block is stored as plain values.
  ValueBuffer values;                    // Those plain values, in C order.

  // Decodes the training samples of `record`, from which this block was decoded.
  std::vector<TrainingSample> decode_samples(const Record& record) const;
  size_t get_byte_count() const;

  // Returns the values of the field `field_index`, which must have them.
  template <class T>
  View<const T> get_field_values(Index field_index) const {
    if (!fields.empty()) return view_buffer<const T>(fields.at(field_index).values);
    const Indices stride = get_contiguous_strides(layout.count);
    const T* first = reinterpret_cast<const T*>(values.data.get()) + layout.get_field_offset(field_index, stride);
    return layout.make_field_view(first, layout.count, stride);
  }

  // Allocates the values of the field `field_index`, and returns them.
  template <class T>
  View<T> allocate_field_values(Index field_index) {
    ValueBuffer& buffer = fields.at(field_index).values;
    buffer = ValueBuffer(get_volume(get_block_extent(layout.get_axes())) * sizeof(T));
    return view_buffer<T>(buffer);
  }

 private:
  template <class T>
  View<T> view_buffer(const ValueBuffer& buffer) const {
    return View<T>::make_contiguous(reinterpret_cast<T*>(buffer.data.get()), get_block_extent(layout.get_axes()));
  }
};

}  // namespace insitu
