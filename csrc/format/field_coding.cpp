#include "format/field_coding.hpp"

#include <cmath>

namespace insitu {
namespace {

// A field's first byte holds its mode, and flags for what follows.
constexpr std::uint8_t kModeMask = 0x0f;
constexpr std::uint8_t kHasRelativeBound = 0x10;
constexpr std::uint8_t kHasBound = 0x20;
constexpr std::uint8_t kHasPsnr = 0x40;
constexpr std::uint8_t kHasValueRange = 0x80;
constexpr double kPsnrCodesPerDecibel = 100;

double read_bound(ByteReader& in) {
  const double bound = in.read_fixed<double>();
  if (!(bound >= 0 && std::isfinite(bound))) {
    throw CorruptRecordError(concat("error bound ", bound, " is invalid: it must be finite and non-negative"));
  }
  return bound;
}

// Returns the coding of every field of a record that has no modes section.
FieldCoding read_default_coding(const Record& record) {
  if (record.has_section(SectionTag::values)) return {FieldMode::lossless, 0};
  if (record.version > 1 || !record.has_section(SectionTag::predictive)) return {};
  ByteReader in{record.get_section(SectionTag::predictive)};
  return {FieldMode::bounded, read_bound(in)};
}

}  // namespace

void write_codings(const std::vector<FieldCoding>& codings, ByteWriter& out) {
  if (std::ranges::count(codings, FieldMode::coarse, &FieldCoding::mode) == std::ssize(codings)) return;
  for (const FieldCoding& coding : codings) {
    const bool has_bound = coding.bound && coding.mode != FieldMode::lossless;
    out.write_fixed<std::uint8_t>(int(coding.mode) | has_bound * kHasBound | bool(coding.psnr) * kHasPsnr |
                                  bool(coding.value_range) * kHasValueRange |
                                  bool(coding.relative_bound) * kHasRelativeBound);
    if (has_bound) out.write_fixed(*coding.bound);
    if (coding.psnr) out.write_varint(*coding.psnr * kPsnrCodesPerDecibel + 1e-9);
    if (coding.value_range) out.write_fixed(*coding.value_range);
    if (coding.relative_bound) out.write_fixed(*coding.relative_bound);
  }
}

std::vector<FieldCoding> read_codings(const Record& record) {
  std::vector<FieldCoding> codings(record.layout.get_field_count(), read_default_coding(record));
  if (!record.has_section(SectionTag::modes)) return codings;
  ByteReader in{record.get_section(SectionTag::modes)};
  for (FieldCoding& coding : codings) {
    const auto flags = in.read_fixed<std::uint8_t>();
    coding = {FieldMode(flags & kModeMask)};
    if (coding.mode > FieldMode::integer) throw UnsupportedVersionError(concat("a field has mode ", int(coding.mode)));
    if (flags & kHasBound) coding.bound = read_bound(in);
    if (flags & kHasPsnr) coding.psnr = in.read_varint("target PSNR") / kPsnrCodesPerDecibel;
    if (flags & kHasValueRange) coding.value_range = read_bound(in);
    if (flags & kHasRelativeBound) coding.relative_bound = read_bound(in);
    if (coding.mode == FieldMode::lossless) coding.bound = 0;
  }
  return codings;
}

std::optional<double> get_error_bound(const Record& record) {
  if (record.has_section(SectionTag::values)) return 0;
  double max_bound = 0;
  for (const FieldCoding& coding : read_codings(record)) {
    if (!coding.bound) return std::nullopt;
    max_bound = std::max(max_bound, *coding.bound);
  }
  return max_bound;
}

}  // namespace insitu
