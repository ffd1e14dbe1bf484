// Bindings that detect and inpaint missing values in NumPy arrays.
#include "core/missing_values.hpp"

#include "bindings/python/conversions.hpp"
#include "codec/masks/valid_values.hpp"
#include "kernels/inpaint.hpp"

namespace insitu {
namespace {

constexpr Index kStatisticsCellEdge = 8;  // Outlier detection works on the statistics of cells of this size.

template <class T>
ContiguousArray<bool> find_missing(const MissingRule& rule, const ContiguousArray<T>& values) {
  ContiguousArray<bool> mask(get_shape(values));
  const std::span<const T> input(values.data(), values.size());
  bool* output = mask.mutable_data();
  call_without_gil([&] { std::ranges::transform(input, output, [&](T value) { return rule.is_missing(value); }); });
  return mask;
}

std::pair<double, double> compute_inlier_range(const py::array& field, const MissingRule& rule) {
  return dispatch_float_type(to_scalar_type(field.dtype()), [&]<class T>(T) {
    const View<const T> view = make_view(static_cast<const T*>(field.data()), field);
    Axes axes;
    for (int axis = 0; axis < 3; ++axis) axes[axis] = {view.extent[axis], kStatisticsCellEdge, {0, view.extent[axis]}};
    const auto source = make_cpu_field_source(view, axes);
    FieldStatistics<T> statistics;
    const MaskedField<T> masked_field(*source, rule, /*expect_mask=*/true, statistics);  // Fills in `statistics`.
    return std::pair(statistics.range.low, statistics.range.high);
  });
}

void inpaint_array(ContiguousArray<double> values) {
  const View<double> view = make_view(values.mutable_data(), values);
  call_without_gil([&] { inpaint(view.data, view.extent, 0.0); });
}

}  // namespace

void bind_missing_values(py::module_& module) {
  module.attr("FILL_VALUE_ATTRIBUTE") = kFillAttribute;
  module.attr("MISSING_VALUE_ATTRIBUTE") = kMissingAttribute;
  py::class_<MissingRule>(module, "MissingRule")
      .def(py::init<const MissingRule::NumericAttributes&>())
      .def("find_missing", find_missing<float>, "values"_a.noconvert())
      .def("find_missing", find_missing<double>, "values"_a.noconvert());
  module.def("compute_inlier_range", compute_inlier_range);
  module.def("inpaint", inpaint_array, "values"_a.noconvert());
}

}  // namespace insitu
