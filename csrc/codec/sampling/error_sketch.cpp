#include "codec/sampling/error_sketch.hpp"

#include <cmath>

#include "codec/sampling/tile_sampling.hpp"
#include "core/hash.hpp"
#include "format/field_coding.hpp"

namespace insitu {
namespace {

// Sums per step, over all blocks. The early steps have more, so that a short run has enough.
constexpr int kEarlyStepCount = 12;
constexpr int kEarlySumCount = 32;
constexpr int kLaterSumCount = 12;

// The RMSE and the gradient energy are stored on logarithmic scales.
constexpr int kRmseCodesPerOctave = 8;
constexpr int kMaxRmseCode = 20 * kRmseCodesPerOctave;
constexpr int kGradientCodesPerOctave = 128;
constexpr int kMaxGradientCode = 100 * kGradientCodesPerOctave;

// Rounding the sums to 1/16 of their expected error adds as much as an error of 1/55 of the RMSE.
constexpr int kSumStepsPerRmse = 16;
constexpr double kQuantisedRange = CountSketch<float>::kQuantisedRange;

int encode_relative_rmse(double relative_rmse) {
  return std::clamp<double>(std::round(-kRmseCodesPerOctave * std::log2(relative_rmse)), 0, kMaxRmseCode);
}

double decode_relative_rmse(int rmse_code) { return std::exp2(-rmse_code / double(kRmseCodesPerOctave)); }

std::uint64_t compute_seed(Index step, Index field_index, const Axes& axes) {
  std::uint64_t seed = hash_splitmix64(hash_splitmix64(step) + field_index);
  for (const Axis& axis : axes) seed = hash_splitmix64(seed + axis.block.begin);
  return seed;
}

std::vector<Box> list_sketch_tiles(const Axes& axes, Index step, Index field_index) {
  const Tiling tiling = make_sketch_tiling(axes);
  std::vector<Box> tiles;
  for (const Index tile_index : tiling.select_sketch_tiles(step, field_index))
    tiles.push_back(tiling.get_tile_box(tile_index));
  return tiles;
}

Index count_points(const std::vector<Box>& tiles) {
  Index point_count = 0;
  for (const Box& tile : tiles) point_count += get_volume(get_extent(tile));
  return point_count;
}

// Returns the quantiser step of `sum_count` sums over `point_count` points.
double get_sum_step(int rmse_code, Index point_count, Index sum_count) {
  return kQuantisedRange * decode_relative_rmse(rmse_code) / kSumStepsPerRmse *
         std::sqrt(double(point_count) / sum_count);
}

}  // namespace

template <class T>
void write_error_sketch(const FieldSource<T>& field, const FieldHeader& header, Index step, double rmse,
                        ByteWriter& out) {
  const Axes& axes = field.axes;
  const int rmse_code = encode_relative_rmse(rmse / header.range.get_width());
  const std::vector<Box> tiles = list_sketch_tiles(axes, step, header.field_index);
  const Index point_count = count_points(tiles);
  const double global_point_count =
      make_sketch_tiling(axes).get_sketched_fraction() * axes[0].length * axes[1].length * axes[2].length;
  const int global_sum_count = step < kEarlyStepCount ? kEarlySumCount : kLaterSumCount;
  const Index sum_count = std::ceil(global_sum_count * point_count / global_point_count);
  if (out.bytes.empty()) out.write_varint(step);
  out.write_varint(rmse_code);
  out.write_varint(sum_count);
  if (!sum_count) return;

  const CountSketch<T> sketch{header.get_inlier_filter<T>(), compute_seed(step, header.field_index, axes), sum_count};
  const SketchTotals totals = field.compute_sketch(sketch, tiles);
  out.write_varint(std::round(kGradientCodesPerOctave * std::log2(1 + totals.gradient_energy)));
  const double sum_step = get_sum_step(rmse_code, point_count, sum_count);
  for (const std::int64_t sum : totals.sums) out.write_zigzag(std::round(sum / sum_step));
}

ErrorSketch ErrorSketch::read(const FieldHeader& header, const Axes& axes, Index step, ByteReader& in) {
  ErrorSketch sketch{};
  const int rmse_code = in.read_varint("error sketch RMSE code", kMaxRmseCode);
  sketch.header = header;
  sketch.downsampling_rmse = decode_relative_rmse(rmse_code) * header.range.get_width();
  sketch.sums_.resize(in.read_varint("error sketch sum count", in.remaining.size()));
  if (sketch.sums_.empty()) return sketch;
  sketch.seed_ = compute_seed(step, header.field_index, axes);
  sketch.tiles = list_sketch_tiles(axes, step, header.field_index);
  const double gradient_code = in.read_varint("error sketch gradient code", kMaxGradientCode);
  sketch.gradient_energy_ = std::exp2(gradient_code / kGradientCodesPerOctave) - 1;
  const double sum_step = get_sum_step(rmse_code, count_points(sketch.tiles), sketch.sums_.size());
  for (double& sum : sketch.sums_) sum = in.read_zigzag() * sum_step;
  return sketch;
}

std::vector<ErrorSketch> ErrorSketch::read_all(const Record& record) {
  if (!record.has_section(SectionTag::error_sketch)) return {};
  ByteReader in{record.get_section(SectionTag::error_sketch)};
  const Index step = in.read_varint("error sketch step");
  const Axes axes = record.layout.get_axes();
  std::vector<ErrorSketch> sketches;
  const std::vector<FieldCoding> codings = read_codings(record);
  for (size_t index = 0; const FieldHeader& header : FieldHeader::read_all(record)) {
    if (!has_measured_error(codings[index++].mode) && header.range.has_width())
      sketches.push_back(read(header, axes, step, in));
  }
  return sketches;
}

template <class T>
ErrorEstimate ErrorSketch::estimate_error(std::span<const View<const T>> reconstructed_tiles) const {
  if (!std::ranges::equal(reconstructed_tiles, tiles, {}, &View<const T>::extent, get_extent))
    throw_invalid_argument(concat("the ", reconstructed_tiles.size(), " arrays do not match the shapes of the ",
                                  tiles.size(), " tiles of the error sketch"));
  SketchTotals totals{std::vector<std::int64_t>(sums_.size())};
  const CountSketch<T> sketch{header.get_inlier_filter<T>(), seed_, Index(sums_.size())};
  for (size_t tile = 0; tile < tiles.size(); ++tile)
    add_tile_to_sketch(sketch, tile, reconstructed_tiles[tile], totals);
  constexpr double kSquaredRange = kQuantisedRange * kQuantisedRange;
  ErrorEstimate estimate{
      {}, totals.point_count, gradient_energy_ / kSquaredRange, totals.gradient_energy / kSquaredRange};
  for (size_t index = 0; index < sums_.size(); ++index)
    estimate.squared_errors.push_back(std::pow((sums_[index] - totals.sums[index]) / kQuantisedRange, 2));
  return estimate;
}

template void write_error_sketch(const FieldSource<float>&, const FieldHeader&, Index, double, ByteWriter&);
template void write_error_sketch(const FieldSource<double>&, const FieldHeader&, Index, double, ByteWriter&);
template ErrorEstimate ErrorSketch::estimate_error(std::span<const View<const float>>) const;
template ErrorEstimate ErrorSketch::estimate_error(std::span<const View<const double>>) const;

}  // namespace insitu
