// The binding of the quality codec's upsampling weights, with which the reader upsamples on a GPU.
#include "codec/quality/transform/upsampler.hpp"

#include "bindings/python/conversions.hpp"

namespace insitu {
namespace {

// Returns the matrix [point, cell] that interpolates an axis of `length` points from cells of `cell_edge` points.
py::array_t<float> compute_upsampling_matrix(Index length, Index cell_edge) {
  if (cell_edge < 2 || length < (kTapCount - 2) * cell_edge)
    throw_invalid_argument(concat("an axis of ", length, " points cannot have a cell edge of ", cell_edge));
  const Index cell_count = ceil_div(length, cell_edge);
  std::vector<float> matrix(length * cell_count);
  for (float* row = matrix.data(); const Taps& taps : compute_taps(length, cell_edge)) {
    std::copy_n(taps.weights.begin(), taps.count, row + taps.first_cell);
    row += cell_count;
  }
  return move_to_numpy(std::move(matrix), {length, cell_count});
}

}  // namespace

void bind_upsampler(py::module_& module) { module.def("compute_upsampling_matrix", compute_upsampling_matrix); }

}  // namespace insitu
