// The position of a block in its variable, and the variable's downsampling parameters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/byte_stream.hpp"
#include "core/geometry.hpp"

namespace insitu {

using Indices = std::vector<Index>;

struct ScalarType {
  char kind;  // As in NumPy: 'f', 'i', 'u' or 'b'.
  int size;   // In bytes.

  bool operator==(const ScalarType&) const = default;
};

// A GPU, and the CUDA stream on which the caller's work is queued.
struct Device {
  int index;
  std::uintptr_t stream;
};

// A non-owning view of an array with any number of axes.
struct ArrayView {
  const void* data;
  Indices stride;                     // In elements.
  std::optional<Device> device = {};  // Empty for host memory.
};

// Formats `values` as a Python tuple.
std::string format_indices(const Indices& values);

// Returns the strides, in elements, of a C-contiguous array of shape `count`.
Indices get_contiguous_strides(const Indices& count);

// Throws std::invalid_argument unless each entry of `scale` is from 1 to Layout::kMaxScale.
void check_scale(const Indices& scale);

// Each axis of a variable is either a spatial axis or a component axis. Each combination of component indices is a
// field: a scalar array on at most three spatial axes, which is coded independently of the other fields.
struct Layout {
  static constexpr size_t kMaxAxes = 8;
  static constexpr Index kMaxScale = 64;
  static constexpr Index kMaxValues = Index(1) << 48;
  static constexpr Index kMaxAxisLength = Index(1) << 36;
  static constexpr Index kMaxBlockValues = Index(1) << 36;
  static constexpr Index kMaxFields = 1 << 16;
  static constexpr Index kDefaultScale = 4;
  static constexpr Index kMinSpatialLength = 12;  // A shorter axis is a component axis unless its scale exceeds 1.

  ScalarType type;
  Filter filter;
  Indices shape;              // The global shape of the variable.
  Indices start;              // The global index of the block's first value.
  Indices count;              // The shape of the block.
  Indices scale;              // The downsampling factor of each axis.
  std::uint8_t periodic = 0;  // One bit for each axis.

  struct FieldLocation {
    Index index;   // Among the variable's fields, in C order of the component axes.
    Index offset;  // Of the field's first value in the block's array, in elements.
  };

  // Expands a scalar `scale` to the axes of `shape`. Axes shorter than kMinSpatialLength get scale 1, and so do all
  // axes if `type` is not floating-point.
  static Indices expand_scale(ScalarType type, const Indices& shape, Index scale);

  // Throws std::invalid_argument if the members are out of range or inconsistent.
  void validate() const;
  // Throws std::invalid_argument if the block exceeds the limits of a record.
  void check_storable() const;
  // Returns the validated layout of another block of the same variable.
  Layout make_block_layout(const Indices& block_start, const Indices& block_count) const;
  bool operator==(const Layout&) const = default;

  // Whether any axis is downsampled. Otherwise the values are stored losslessly.
  bool is_reduced() const;
  // Returns the number of values in the block.
  Index size() const;
  // Returns the downsampled axes, and also those of at least kMinSpatialLength if the total is at most three.
  std::vector<int> get_spatial_axes() const;
  // Returns the geometry of one field of the block.
  Axes get_axes() const;
  // Returns the number of fields in the block.
  Index get_field_count() const { return size() / get_volume(get_block_extent(get_axes())); }

  // Returns the block's fields, for an array with `stride`.
  std::vector<FieldLocation> list_fields(const Indices& stride) const;
  // Returns the offset of field `field_index` in an array with `stride`. Throws if the block lacks that field.
  Index get_field_offset(Index field_index, const Indices& stride) const;

  // Returns the view of the field that starts at `field_data`, in an array with `extent` and `stride`.
  template <class T>
  View<T> make_field_view(T* field_data, const Indices& extent, const Indices& stride) const {
    View<T> field{field_data, {1, 1, 1}, {0, 0, 0}};
    const std::vector<int> spatial_axes = get_spatial_axes();
    size_t field_axis = 3 - spatial_axes.size();
    for (const int axis : spatial_axes) {
      field.extent[field_axis] = extent[axis];
      field.stride[field_axis] = stride[axis];
      ++field_axis;
    }
    return field;
  }

  void write(ByteWriter& out) const;
  static Layout read(ByteReader& in);
};

// Calls function(T{}), where T is the floating-point type that `type` describes.
template <class Function>
auto dispatch_float_type(ScalarType type, Function function) {
  if (type.size == sizeof(float)) return function(float{});
  return function(double{});
}

}  // namespace insitu
