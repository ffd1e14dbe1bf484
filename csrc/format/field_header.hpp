// The statistics of one field in a record. Reading them needs no earlier record. See docs/format.md.
#pragma once

#include <cmath>

#include "core/value_filter.hpp"
#include "format/record.hpp"

namespace insitu {

// The default is the header of a lossless field. Inliers are the values that are neither missing nor outliers.
struct FieldHeader {
  static constexpr int kMaxConstantRegions = 4;

  Index field_index = 0;
  Range range{INFINITY, -INFINITY};  // Of the inliers. low > high if there are none.
  double fill_value = NAN;           // The missing-value marker that lies within `range`, or NaN.
  float mean = 0;                    // Of the inliers, normalised to [0, 1] across `range`.
  bool has_mask = false;
  int constant_region_count = 0;

  // Appends the header to `out`, with its values as `type`.
  void write(ScalarType type, ByteWriter& out) const;
  // Returns the header of each field of `record`.
  static std::vector<FieldHeader> read_all(const Record& record);

  template <class T>
  ValidFilter<T> get_inlier_filter() const {
    return {T(range.low), T(range.high), T(fill_value)};
  }
};

// Returns whether the quantisers' float64 arithmetic can represent values in `range`. Every float32 range qualifies.
inline bool is_codable(Range range) {
  return !range.has_width() || (range.get_width() > 0x1p-1005 && range.get_width() < 0x1p960);
}

// Appends `value` to `out` as the floating-point `type`.
void write_value(double value, ScalarType type, ByteWriter& out);
// Reads a value of `type` from `in`. Throws CorruptRecordError, naming `field_name`, if it is not finite.
double read_finite_value(const char* field_name, ScalarType type, ByteReader& in);

}  // namespace insitu
