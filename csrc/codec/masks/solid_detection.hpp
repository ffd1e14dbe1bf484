// Finds the value that fills a field's solids, such as the zeros inside terrain or an obstacle. The field jumps at a
// solid's surface, which a transform codes badly, so its points are better stored as a mask.
#pragma once

#include <optional>

#include "core/hash.hpp"
#include "kernels/field_source.hpp"

namespace insitu {

// Returns zero or an end of the range of `inlier_filter` if it fills regions of `field` at whose surface the other
// values jump by more than `min_jump`. It examines a sample of lines along each axis.
template <class T>
std::optional<T> find_solid_value(const FieldSource<T>& field, ValidFilter<T> inlier_filter, double min_jump) {
  constexpr Index kMaxLineCount = 256;
  constexpr Index kMaxLineLength = 256;
  constexpr Index kMinInteriorCount = 8;
  constexpr Index kMinJumpCount = 4;
  struct Candidate {
    T value;
    Index interior_count = 0;
    Index surface_count = 0;
    Index jump_count = 0;
  };
  Candidate candidates[] = {{0}, {inlier_filter.low}, {inlier_filter.high}};
  const View<const T>& view = field.view;
  for (int axis = 0; axis < 3; ++axis) {
    const Index length = std::min(view.extent[axis], kMaxLineLength);
    if (length < 3) continue;
    std::vector<Index> starts(std::min(ceil_div(get_volume(view.extent), 4 * length), kMaxLineCount));
    for (size_t line = 0; line < starts.size(); ++line) {
      for (int other = 0; other < 3; ++other) {
        const Index choice_count = view.extent[other] - (other == axis ? length - 1 : 0);
        starts[line] += get_low_discrepancy_index(line + 1, other, choice_count) * view.stride[other];
      }
    }
    const std::vector<T> lines = field.gather_lines(starts, length, view.stride[axis]);
    const auto examine = [&](T inside, T surface, T beyond) {
      for (Candidate& candidate : candidates) {
        if (inside != candidate.value || !inlier_filter(inside) || !inlier_filter(surface)) continue;
        const double jump = std::abs(double(surface) - inside);
        candidate.interior_count += jump == 0;
        candidate.surface_count += jump > 0;
        candidate.jump_count += jump > min_jump && jump > 2 * std::abs(double(beyond) - surface);
      }
    };
    for (const T* line = lines.data(); line < lines.data() + lines.size(); line += length) {
      for (Index k = 1; k + 1 < length; ++k) {
        examine(line[k - 1], line[k], line[k + 1]);
        examine(line[k + 1], line[k], line[k - 1]);
      }
    }
  }
  for (const Candidate& candidate : candidates) {
    // Isolated points, as in noise that is clipped, would make an expensive mask.
    const bool is_compact = candidate.interior_count >= std::max(kMinInteriorCount, candidate.surface_count);
    if (is_compact && candidate.jump_count >= std::max(kMinJumpCount, candidate.surface_count / 2))
      return candidate.value;
  }
  return std::nullopt;
}

// Adds the points of `field` that hold `solid_value` to the mask in `statistics`. The range stays as it is, since the
// quality was planned for it. `original` has the masked values, if `field` is a copy of it.
template <class T>
void mask_solids(const FieldSource<T>& field, const FieldSource<T>& original, ValidFilter<T> inlier_filter,
                 T solid_value, FieldStatistics<T>& statistics) {
  const Range range = statistics.range;
  inlier_filter.fill_value = solid_value;
  field.compute_statistics(inlier_filter, true, statistics);
  statistics.range = range;
  if (&field == &original || !statistics.mask) return;
  std::vector<T> host_buffer;
  statistics.masked_runs =
      collect_masked_runs(original.get_host_view(make_box(original.view.extent), host_buffer), statistics.mask);
}

}  // namespace insitu
