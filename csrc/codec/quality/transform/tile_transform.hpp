// The transform of one tile group, and the layout of its coefficients as packed subbands.
#pragma once

#include <memory>

#include "codec/quality/transform/wavelet.hpp"

namespace insitu {

// `layered` is a DCT across planes, and then a wavelet within them. It suits layered fluids, such as the atmosphere.
enum class TransformKind : std::uint8_t { wavelet, dct, layered };
constexpr int kFrequencyClassCount = 8;

// A wavelet subband, or the coefficients of one DCT block.
struct Subband {
  Index offset;
  Extent extent;
  int level = 0;        // 0 is the finest
  int orientation = 0;  // bit a is set if axis a is high-pass
  int parent = -1;      // the subband with this orientation one level coarser
  // Earlier subbands whose coefficients at the same position have related magnitudes.
  std::vector<int> siblings = {};
};

class TileTransform {
 public:
  // Returns a shared, cached instance.
  static std::shared_ptr<const TileTransform> get(const Extent& extent, TransformKind kind);

  TileTransform(const Extent& extent, TransformKind kind);

  // Both take separate arrays of `size` elements, packed and padded.
  void forward(const float* values, float* coefficients) const;
  void inverse(const float* coefficients, float* values) const;

  const Extent extent;
  const TransformKind kind;
  const Index size;
  std::vector<Subband> subbands;  // in coding order, which is also their order in memory
  // Coefficients of one frequency class share their temporal prediction weights.
  std::vector<std::uint8_t> frequency_classes;
  // For each class, its size and an evenly spread sample of its coefficients' indices.
  std::array<Index, kFrequencyClassCount> class_sizes{};
  std::array<std::vector<std::int32_t>, kFrequencyClassCount> class_samples;

 private:
  void plan_wavelet();
  void plan_dct();

  std::vector<WaveletLevel> levels_;  // finest first
  std::vector<Box> blocks_;
};

}  // namespace insitu
