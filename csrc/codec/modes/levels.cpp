#include "codec/modes/levels.hpp"

#include "codec/modes/compander.hpp"
#include "codec/quality/lanes.hpp"

namespace insitu {
namespace {

constexpr double kMaxLevel = 0x1p40;
constexpr int kMaxKneeCode = 1100 * Compander::kKneeCodesPerOctave;

enum Flag { kHasZeros = 1, kHasSigns = 2, kHasKnee = 4 };
constexpr int kCodecShift = 3;

// A step without `mask` resets `encoder`.
void write_mask(const Bitmask& mask, TiledMaskEncoder& encoder, ByteWriter& out) {
  if (mask) return encoder.encode(mask, out);
  encoder = {};
}

// Calls visit(column) for each set bit of row (i, j) of `mask` within `columns`, counted from their first.
template <class Visit>
void for_each_set_bit(const Bitmask& mask, Index i, Index j, Span columns, Visit visit) {
  if (!mask) return;
  mask.for_each_run(i, j, [&](Span run) {
    const Span overlap = run & columns;
    for (Index k = overlap.begin; k < overlap.end; ++k) visit(k - columns.begin);
  });
}

}  // namespace

void LevelHeaderCoder::write(const LevelHeader& header, ScalarType type, ByteWriter& out) {
  out.write_varint(bool(header.zeros) * kHasZeros | bool(header.signs) * kHasSigns | bool(header.knee_code) * kHasKnee |
                   int(header.codec) << kCodecShift);
  if (header.knee_code) out.write_varint(*header.knee_code + kMaxKneeCode);
  write_value(header.min_magnitude, type, out);
  if (header.codec != LevelCodec::none) {
    out.write_fixed<float>(header.levels.low);
    out.write_fixed<float>(header.levels.high);
  }
  write_mask(header.zeros, zero_encoder_, out);
  write_mask(header.signs, sign_encoder_, out);
}

StoredLevels::StoredLevels(LazyReader& in, ScalarType type, Index group_count) {
  const int flags = in.read_varint("logarithmic mode flags", ((int(LevelCodec::predictive) + 1) << kCodecShift) - 1);
  header.codec = LevelCodec(flags >> kCodecShift);
  const bool has_levels = header.codec != LevelCodec::none;
  if (flags & kHasKnee) header.knee_code = in.read_varint("knee code", 2 * kMaxKneeCode) - kMaxKneeCode;
  ByteReader numbers{in.read_bytes(type.size + has_levels * 2 * sizeof(float))};
  header.min_magnitude = read_finite_value("least magnitude", type, numbers);
  if (has_levels) {
    Range& levels = header.levels;
    levels = {numbers.read_fixed<float>(), numbers.read_fixed<float>()};
    if (!(-kMaxLevel < levels.low && levels.has_width() && levels.high < kMaxLevel))
      throw CorruptRecordError(concat("level range [", levels.low, ", ", levels.high, "] is invalid"));
  }
  if (flags & kHasZeros) zeros = TiledMask::read(in, group_count);
  if (flags & kHasSigns) signs = TiledMask::read(in, group_count);
  if (has_levels) payload = in.split_length_prefixed();
}

template <class T, class U>
void expand_levels(const LevelHeader& header, View<const double> levels, const Box& box, Range range, View<U> values) {
  const Compander compander(header.knee_code);
  const Index length = box[2].size();
  const double min_magnitude = header.min_magnitude;
  std::vector<double> buffer(length);
  double* const row = buffer.data();
  run_vectorised([&](auto) INSITU_LAMBDA {
    for_each_index(make_box({box[0].size(), box[1].size(), 1}), [&](Index i, Index j, Index) INSITU_LAMBDA {
      if (header.codec == LevelCodec::none) {
        std::fill_n(row, length, min_magnitude);
      } else {
        for_each_element(length, [=, source = levels.get_row(i, j)](Index k) INSITU_LAMBDA {
          const double magnitude = compander.get_magnitude(source[k]);
          row[k] = magnitude > min_magnitude ? magnitude : min_magnitude;
        });
      }
      for_each_set_bit(header.zeros, box[0].begin + i, box[1].begin + j, box[2], [&](Index k) { row[k] = 0; });
      for_each_set_bit(header.signs, box[0].begin + i, box[1].begin + j, box[2], [&](Index k) { row[k] = -row[k]; });
      for_each_element(length, [=, target = values.get_row(i, j)](Index k) INSITU_LAMBDA {
        const double value = row[k] < range.low ? range.low : row[k];
        target[k * values.stride[2]] = T(value > range.high ? range.high : value);
      });
    });
  });
}

template void expand_levels<float>(const LevelHeader&, View<const double>, const Box&, Range, View<float>);
template void expand_levels<float>(const LevelHeader&, View<const double>, const Box&, Range, View<double>);
template void expand_levels<double>(const LevelHeader&, View<const double>, const Box&, Range, View<double>);

}  // namespace insitu
