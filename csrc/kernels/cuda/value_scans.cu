// Passes over all values of a field in GPU memory, which the encoder's plans and the logarithmic mode need.
#include "kernels/cuda/field_source.hpp"
#include "kernels/cuda/launch.cuh"

namespace insitu {

template <class T>
bool has_fraction_on_device(View<const T> view, ValidFilter<T> filter, Device device) {
  DeviceContext context(device);
  int* device_flag = context.allocate_zeros<int>(1);
  const View<const T> values = sort_view_by_stride(view);
  launch_for_each(context, values.extent, [=] __device__(Index i, Index j, Index k) {
    const T value = values(i, j, k);
    if (filter(value) && value != std::trunc(value)) atomicOr(device_flag, 1);
  });
  std::vector<int> flag;
  context.download_values(device_flag, 1, flag);
  return flag[0];
}

template <class T>
SignScan scan_signs_on_device(View<const T> view, ValidFilter<T> filter, Device device) {
  // Each total is a maximum. The bits of positive numbers have their order, so those of the least are inverted.
  enum Total { kHasZeros, kHasSigns, kInvertedMinMagnitude, kTotalCount };
  DeviceContext context(device);
  const Extent word_counts{view.extent[0], view.extent[1], ceil_div(view.extent[2], Bitmask::kWordBits)};
  const Index word_count = get_volume(word_counts);
  const auto zeros =
      View<std::uint64_t>::make_contiguous(context.allocate_scratch<std::uint64_t>(word_count), word_counts);
  const auto signs =
      View<std::uint64_t>::make_contiguous(context.allocate_scratch<std::uint64_t>(word_count), word_counts);
  AtomicWord* device_totals = context.allocate_zeros<AtomicWord>(kTotalCount);
  launch_for_each(context, word_counts, [=] __device__(Index i, Index j, Index word) {
    std::uint64_t zero_bits = 0;
    std::uint64_t sign_bits = 0;
    double min_magnitude = INFINITY;
    const Index first = word * Bitmask::kWordBits;
    for (int bit = 0; bit < Bitmask::kWordBits && first + bit < view.extent[2]; ++bit) {
      const T value = view(i, j, first + bit);
      if (!filter(value)) continue;
      zero_bits |= std::uint64_t(value == 0) << bit;
      sign_bits |= std::uint64_t(std::bit_cast<BitPattern<T>>(value) >> (8 * sizeof(T) - 1)) << bit;
      if (value != 0) min_magnitude = std::min<double>(min_magnitude, std::abs(value));
    }
    zeros(i, j, word) = zero_bits;
    signs(i, j, word) = sign_bits;
    if (zero_bits) atomicMax(device_totals + kHasZeros, AtomicWord(1));
    if (sign_bits) atomicMax(device_totals + kHasSigns, AtomicWord(1));
    atomicMax(device_totals + kInvertedMinMagnitude, ~std::bit_cast<AtomicWord>(min_magnitude));
  });
  std::vector<AtomicWord> totals;
  context.download_values(device_totals, kTotalCount, totals);
  const auto download_mask = [&](const std::uint64_t* words) {
    Bitmask mask(view.extent);
    context.download_values(words, word_count, mask.words);
    return mask;
  };
  return {totals[kHasZeros] ? download_mask(zeros.data) : Bitmask(),
          totals[kHasSigns] ? download_mask(signs.data) : Bitmask(),
          std::bit_cast<double>(~totals[kInvertedMinMagnitude])};
}

template bool has_fraction_on_device(View<const float>, ValidFilter<float>, Device);
template bool has_fraction_on_device(View<const double>, ValidFilter<double>, Device);
template SignScan scan_signs_on_device(View<const float>, ValidFilter<float>, Device);
template SignScan scan_signs_on_device(View<const double>, ValidFilter<double>, Device);

}  // namespace insitu
