// Replaces the .cu files in a build without CUDA.
#include "kernels/cuda/device_capture.hpp"
#include "kernels/cuda/device_memory.hpp"
#include "kernels/cuda/field_source.hpp"

namespace insitu {

bool is_built_with_cuda() { return false; }

template <class T>
std::unique_ptr<FieldSource<T>> make_cuda_field_source(View<const T>, const Axes&, Device) {
  throw_cuda_unavailable();
}

template <class T>
bool has_fraction_on_device(View<const T>, ValidFilter<T>, Device) {
  throw_cuda_unavailable();
}

template <class T>
SignScan scan_signs_on_device(View<const T>, ValidFilter<T>, Device) {
  throw_cuda_unavailable();
}

template <class T>
void downsample_on_device(View<const T>, const Axes&, Filter, View<T>, Device) {
  throw_cuda_unavailable();
}

ArrayView copy_to_host(const ArrayView&, const Indices&, int, Bytes&) { throw_cuda_unavailable(); }

std::shared_ptr<const ArrayView> DeviceCapturer::capture(const ArrayView&, const Indices&, int) {
  throw_cuda_unavailable();
}

template std::unique_ptr<FieldSource<float>> make_cuda_field_source(View<const float>, const Axes&, Device);
template std::unique_ptr<FieldSource<double>> make_cuda_field_source(View<const double>, const Axes&, Device);
template bool has_fraction_on_device(View<const float>, ValidFilter<float>, Device);
template bool has_fraction_on_device(View<const double>, ValidFilter<double>, Device);
template SignScan scan_signs_on_device(View<const float>, ValidFilter<float>, Device);
template SignScan scan_signs_on_device(View<const double>, ValidFilter<double>, Device);
template void downsample_on_device(View<const float>, const Axes&, Filter, View<float>, Device);
template void downsample_on_device(View<const double>, const Axes&, Filter, View<double>, Device);

}  // namespace insitu
