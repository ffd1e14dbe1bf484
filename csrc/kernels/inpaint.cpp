#include "kernels/inpaint.hpp"

#include <cmath>

namespace insitu {
namespace {

constexpr int kSweepCount = 3;
// Terms are divided by this before they are summed, so that no sum of up to eight overflows.
constexpr int kMaxTermCount = 8;

// One Gauss-Seidel sweep of Laplace's equation over `masked_points`.
template <class T>
void relax_masked_points(View<T> grid, const std::vector<Extent>& masked_points) {
  constexpr T kMaxValue = std::numeric_limits<T>::max();
  for (const Extent& point : masked_points) {
    T* value = &grid(point[0], point[1], point[2]);
    T sum = 0;
    T weight = 0;
    const auto add_neighbour = [&](Index offset) {
      sum += value[offset] / kMaxTermCount;
      weight += T(1) / kMaxTermCount;
    };
    for (int axis = 0; axis < 3; ++axis) {
      if (point[axis] > 0) add_neighbour(-grid.stride[axis]);
      if (point[axis] + 1 < grid.extent[axis]) add_neighbour(grid.stride[axis]);
    }
    *value = std::clamp(sum / weight, -kMaxValue, kMaxValue);
  }
}

}  // namespace

// Cascadic multigrid: the inpainted grid of half the size is the initial guess, and a few sweeps smooth it.
template <class T>
void inpaint(T* values, const Extent& extent, T fallback) {
  const Index point_count = get_volume(extent);
  const Index valid_count = std::count_if(values, values + point_count, [](T value) { return value == value; });
  if (valid_count == 0) std::fill_n(values, point_count, fallback);
  if (valid_count == 0 || valid_count == point_count) return;

  const auto grid = View<T>::make_contiguous(values, extent);
  const Extent half_extent{ceil_div(extent[0], 2), ceil_div(extent[1], 2), ceil_div(extent[2], 2)};
  const auto get_parent = [&](Index i, Index j, Index k) {
    return (i / 2 * half_extent[1] + j / 2) * half_extent[2] + k / 2;
  };
  std::vector<T> means(get_volume(half_extent));
  std::vector<T> weights(means.size());
  std::vector<Extent> masked_points;
  masked_points.reserve(point_count - valid_count);
  for_each_index(make_box(extent), [&](Index i, Index j, Index k) {
    if (std::isnan(grid(i, j, k))) return masked_points.push_back({i, j, k});
    means[get_parent(i, j, k)] += grid(i, j, k) / kMaxTermCount;
    weights[get_parent(i, j, k)] += T(1) / kMaxTermCount;
  });
  for (size_t cell = 0; cell < means.size(); ++cell) means[cell] /= weights[cell];
  inpaint(means.data(), half_extent, fallback);

  for (const auto& [i, j, k] : masked_points) grid(i, j, k) = means[get_parent(i, j, k)];
  for (int sweep = 0; sweep < kSweepCount; ++sweep) relax_masked_points(grid, masked_points);
}

template void inpaint(float*, const Extent&, float);
template void inpaint(double*, const Extent&, double);

}  // namespace insitu
