// Presents a field of a block, in host memory, to the quality codec.
#pragma once

#include "codec/masks/field_metadata.hpp"
#include "codec/quality/signal/signal.hpp"

namespace insitu {

template <class T>
class FieldSignal final : public Signal {
 public:
  // `values` and `metadata` must outlive the signal. `axes` are the block's. `cell_means`, if it is not null, holds the
  // means of the cells that `axes` define, which saves a pass over the values.
  FieldSignal(View<const T> values, const FieldMetadata& metadata, const Axes& axes, const T* cell_means = nullptr)
      : values_(values), metadata_(metadata), axes_(axes), cell_means_(cell_means) {}

  void read_means(const Box& box, const Extent& cell_edges, Normalization normalization, float* means) const override;
  void read_values(const Box& box, Normalization normalization, float* values) const override;
  ValueRows get_rows(const Box& box, Normalization normalization, float* buffer) const override;
  void prefetch_row(const Box& box) const override;

 private:
  // Returns the means of the stored cells that make up `box`, and divides `cell_edges` by their edges, if they fit.
  std::optional<View<const T>> find_cell_means(const Box& box, Extent& cell_edges) const;
  // Sets the masked points of `box` in packed `values` to NaN, and returns whether there are any.
  bool mark_masked(const Box& box, float* values) const;

  View<const T> values_;
  const FieldMetadata& metadata_;
  Axes axes_;
  const T* cell_means_;
};

// Writes normalised `values`, whose rows are contiguous, to `output` in the field's units, within `range`.
template <class T>
void denormalize(View<const float> values, Normalization normalization, Range range, View<T> output);

}  // namespace insitu
