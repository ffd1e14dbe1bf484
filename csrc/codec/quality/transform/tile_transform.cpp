#include "codec/quality/transform/tile_transform.hpp"

#include <cmath>
#include <map>

#include "codec/quality/transform/block_dct.hpp"
#include "core/hash.hpp"

namespace insitu {
namespace {

constexpr Index kMinSplitLength = 7;
constexpr Index kMaxClassSamples = 2048;
constexpr size_t kMaxCachedTransforms = 32;

// Returns room for the lowest subband of level `index`. Consecutive levels use different buffers.
float* get_lowest_buffer(const WaveletLevel& level, size_t index) {
  thread_local std::array<Floats, 2> buffers;
  return reserve_padded(buffers[index % 2], get_volume(level.get_subband_extent(0)));
}

float* get_layer_buffer(Index size) {
  thread_local Floats buffer;
  return reserve_padded(buffer, size);
}

}  // namespace

std::shared_ptr<const TileTransform> TileTransform::get(const Extent& extent, TransformKind kind) {
  thread_local std::map<std::pair<Extent, TransformKind>, std::shared_ptr<const TileTransform>> cache;
  if (cache.size() > kMaxCachedTransforms) cache.clear();
  auto& transform = cache[{extent, kind}];
  if (!transform) transform = std::make_shared<TileTransform>(extent, kind);
  return transform;
}

TileTransform::TileTransform(const Extent& extent, TransformKind kind)
    : extent(extent), kind(kind), size(get_volume(extent)), frequency_classes(size + kLaneCount) {
  if (kind == TransformKind::dct) {
    plan_dct();
  } else {
    plan_wavelet();
  }
  for (Index index = 0; index < size; ++index) ++class_sizes[frequency_classes[index]];
  for (Index index = 0; index < size; ++index) {
    const int frequency_class = frequency_classes[index];
    if (Index(hash_splitmix64(index) % class_sizes[frequency_class]) < kMaxClassSamples) {
      class_samples[frequency_class].push_back(index);
    }
  }
}

void TileTransform::plan_wavelet() {
  Extent low = extent;
  while (true) {
    WaveletLevel level{low, {}};
    for (int axis = kind == TransformKind::layered; axis < 3; ++axis) {
      if (low[axis] < kMinSplitLength) continue;
      level.axes.push_back(axis);
      low = get_half_extent(low, axis, false);
    }
    if (level.axes.empty()) break;
    levels_.push_back(level);
  }
  subbands.push_back({0, low, int(levels_.size())});
  std::fill_n(frequency_classes.begin(), get_volume(low), kFrequencyClassCount - 1);
  for (int level = levels_.size() - 1; level >= 0; --level) {
    const std::vector<int>& axes = levels_[level].axes;
    const int first_of_level = subbands.size();
    for (unsigned halves = 1; halves < 1u << axes.size(); ++halves) {
      Subband subband{subbands.back().offset + get_volume(subbands.back().extent),
                      levels_[level].get_subband_extent(halves), level};
      for (size_t position = 0; position < axes.size(); ++position) {
        const bool is_high = halves >> (axes.size() - 1 - position) & 1;
        subband.orientation |= is_high << axes[position];
      }
      for (int earlier = 1; earlier < std::ssize(subbands); ++earlier) {
        const int orientation = subbands[earlier].orientation;
        if (subbands[earlier].level == level + 1 && orientation == subband.orientation) subband.parent = earlier;
        const bool is_related = std::has_single_bit(halves)
                                    ? std::has_single_bit(unsigned(orientation))
                                    : (orientation & ~subband.orientation) == 0 &&
                                          std::has_single_bit(unsigned(orientation ^ subband.orientation));
        if (earlier >= first_of_level && is_related) subband.siblings.push_back(earlier);
      }
      const int frequency_class = level < 3 ? 2 * level + std::has_single_bit(halves) : level == 3 ? 6 : 7;
      std::fill_n(frequency_classes.begin() + subband.offset, get_volume(subband.extent), frequency_class);
      subbands.push_back(subband);
    }
  }
}

void TileTransform::plan_dct() {
  constexpr Index edge = kTileEdge;
  blocks_ = split_evenly(extent, {edge, edge, edge});
  const Extent counts{ceil_div(extent[0], edge), ceil_div(extent[1], edge), ceil_div(extent[2], edge)};
  Index offset = 0;
  for (const Box& block : blocks_) {
    Subband subband{offset, get_extent(block)};
    const Index strides[] = {counts[1] * counts[2], counts[2], 1};
    for (int axis = 0; axis < 3; ++axis) {
      if (block[axis].begin > 0) subband.siblings.push_back(subbands.size() - strides[axis]);
    }
    for_each_index(make_box(subband.extent), [&](Index i, Index j, Index k) {
      // The squared radial frequency, where 32 * 32 is the Nyquist frequency of one axis.
      constexpr Index kClassLimits[] = {27 * 27, 21 * 21, 16 * 16, 12 * 12, 9 * 9, 6 * 6, 4 * 4};
      const Extent frequency{32 * i / subband.extent[0], 32 * j / subband.extent[1], 32 * k / subband.extent[2]};
      const Index radius = frequency[0] * frequency[0] + frequency[1] * frequency[1] + frequency[2] * frequency[2];
      frequency_classes[offset++] = std::ranges::count_if(kClassLimits, [&](Index limit) { return radius < limit; });
    });
    subbands.push_back(subband);
  }
}

void TileTransform::forward(const float* values, float* coefficients) const {
  if (kind == TransformKind::layered) {
    float* layers = get_layer_buffer(size);
    forward_plane_dct(values, extent, layers);
    values = layers;
  }
  if (levels_.empty() && blocks_.empty()) std::copy_n(values, size, coefficients);
  for (size_t block = 0; block < blocks_.size(); ++block) {
    forward_block_dct(View<const float>::make_contiguous(values, extent).get_subview(blocks_[block]),
                      coefficients + subbands[block].offset);
  }
  for (size_t index = 0; index < levels_.size(); ++index) {
    float* lowest = index + 1 == levels_.size() ? coefficients : get_lowest_buffer(levels_[index], index);
    levels_[index].analyze(values, lowest, coefficients);
    values = lowest;
  }
}

void TileTransform::inverse(const float* coefficients, float* output) const {
  float* values = kind == TransformKind::layered ? get_layer_buffer(size) : output;
  if (levels_.empty() && blocks_.empty()) std::copy_n(coefficients, size, values);
  for (size_t block = 0; block < blocks_.size(); ++block) {
    inverse_block_dct(coefficients + subbands[block].offset,
                      View<float>::make_contiguous(values, extent).get_subview(blocks_[block]));
  }
  const float* lowest = coefficients;
  for (size_t index = levels_.size(); index-- > 0;) {
    float* target = index == 0 ? values : get_lowest_buffer(levels_[index - 1], index - 1);
    levels_[index].synthesize(lowest, coefficients, target);
    lowest = target;
  }
  if (kind == TransformKind::layered) inverse_plane_dct(values, extent, output);
}

}  // namespace insitu
