// The magnitudes of the coefficients coded so far, which are the contexts of the next ones.
#pragma once

#include <span>

#include "codec/quality/transform/tile_transform.hpp"

namespace insitu {

constexpr Index get_pitch(const Subband& subband) { return ceil_div(subband.extent[2] + 1, kLaneCount) * kLaneCount; }

// The magnitudes of the rows that have been coded. Rows of zeros share one buffer.
class MagnitudeRows {
 public:
  // A row's magnitudes, and the mean of each one's left and right neighbours.
  struct Row {
    const float* centre;
    const float* sides;
    bool is_zero;
  };

  void reset(std::span<const Subband> subbands) {
    subbands_ = subbands;
    first_rows_.assign(1, 0);
    Index capacity = 0;
    max_pitch_ = 0;
    for (const Subband& subband : subbands) {
      const Index row_count = subband.extent[0] * subband.extent[1];
      first_rows_.push_back(first_rows_.back() + row_count);
      capacity += 2 * row_count * get_pitch(subband);
      max_pitch_ = std::max(max_pitch_, get_pitch(subband));
    }
    offsets_.assign(first_rows_.back(), 0);
    used_ = 2 * max_pitch_;
    std::fill_n(reserve_padded(pool_, used_ + capacity), used_, 0.f);
  }

  // Indices beyond the subband's ends are clamped.
  INSITU_INLINE Row get(int subband, Index i, Index j) const {
    const Extent& extent = subbands_[subband].extent;
    const Index offset =
        offsets_[first_rows_[subband] + std::min(i, extent[0] - 1) * extent[1] + std::min(j, extent[1] - 1)];
    return {&pool_[offset], &pool_[offset + get_pitch(subbands_[subband])], offset == 0};
  }
  INSITU_INLINE Row get_zeros() const { return {pool_.data(), pool_.data(), true}; }
  Index get_max_pitch() const { return max_pitch_; }

  // `magnitudes` repeats its end values once beyond each end.
  INSITU_INLINE void store(int subband, Index row_index, const float* magnitudes) {
    const Index pitch = get_pitch(subbands_[subband]);
    float* row = &pool_[used_];
    for_each_padded(pitch, [=](Index k) INSITU_LAMBDA {
      row[k] = magnitudes[k];
      row[pitch + k] = 0.5f * (magnitudes[k - 1] + magnitudes[k + 1]);
    });
    offsets_[first_rows_[subband] + row_index] = used_;
    used_ += 2 * pitch;
  }

 private:
  std::span<const Subband> subbands_;
  std::vector<Index> first_rows_;
  std::vector<std::int32_t> offsets_;
  Floats pool_;
  Index used_ = 0;
  Index max_pitch_ = 0;
};

}  // namespace insitu
