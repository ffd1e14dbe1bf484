// The mode and error bound of each field of a record. See docs/format.md.
#pragma once

#include "format/record.hpp"

namespace insitu {

enum class FieldMode : std::uint8_t {
  coarse,    // A coarse grid and samples, with no error bound.
  bounded,   // Every point, quantised to an absolute error bound.
  constant,  // Only the mean, since the field's range is within the error bound.
  lossless,
  quality,      // Every point, transformed and quantised to an RMS tolerance or an absolute error bound.
  logarithmic,  // Every point, within a relative error bound.
  integer,      // Every point, exactly, since all are whole numbers with a magnitude below kIntegerModeLimit.
};

constexpr double kIntegerModeLimit = 1 << 16;

// Returns whether a field in `mode` stores its measured error instead of an error sketch.
inline bool has_measured_error(FieldMode mode) { return mode >= FieldMode::quality; }

// Returns whether a field in `mode` stores its values and masks in tile groups, which decode independently.
inline bool has_tile_groups(FieldMode mode) { return mode == FieldMode::quality || mode == FieldMode::logarithmic; }

struct FieldCoding {
  FieldMode mode = FieldMode::coarse;
  std::optional<double> bound = {};        // The absolute error bound that was requested, or 0 for a lossless field.
  std::optional<double> psnr = {};         // The PSNR that was requested, in dB. It is stored rounded down to 0.01 dB.
  std::optional<double> value_range = {};  // The fixed range that `psnr` refers to, instead of the step's own.
  std::optional<double> relative_bound = {};  // The requested limit on each error, as a fraction of its value.
};

// Writes the modes section to `out`. It is empty if all `codings` are coarse.
void write_codings(const std::vector<FieldCoding>& codings, ByteWriter& out);

// Returns the coding of each field of `record`, which belongs to a downsampled variable and has any format version.
std::vector<FieldCoding> read_codings(const Record& record);

// Returns the error bound that holds for all fields of `record`: 0 if it is lossless, or nullopt if a field has none.
std::optional<double> get_error_bound(const Record& record);

}  // namespace insitu
