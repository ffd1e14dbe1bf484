// Operations on arrays in GPU memory. A build without CUDA links stub.cpp, in which they throw std::invalid_argument.
#pragma once

#include "kernels/field_source.hpp"

namespace insitu {

bool is_built_with_cuda();

// Returns the source for `view`, which is in the memory of `device`.
template <class T>
std::unique_ptr<FieldSource<T>> make_cuda_field_source(View<const T> view, const Axes& axes, Device device);

// Returns whether any value of `view` that passes `filter` is not a whole number.
template <class T>
bool has_fraction_on_device(View<const T> view, ValidFilter<T> filter, Device device);

struct SignScan {
  Bitmask zeros;  // Each is empty if no bit is set.
  Bitmask signs;
  double min_magnitude;  // Of the values that are not zero.
};

// Scans the values of `view` that pass `filter`.
template <class T>
SignScan scan_signs_on_device(View<const T> view, ValidFilter<T> filter, Device device);

// Queues the equivalent of `downsample` on the stream of `device`, and returns without synchronising.
template <class T>
void downsample_on_device(View<const T> block, const Axes& axes, Filter filter, View<T> coarse, Device device);

// Copies `array`, which has shape `count` and values of `value_size` bytes, into `buffer`. Returns the copy's view.
ArrayView copy_to_host(const ArrayView& array, const Indices& count, int value_size, Bytes& buffer);

}  // namespace insitu
