#include "codec/quality/device/field_tables.hpp"

#include <map>
#include <utility>

#include "codec/quality/entropy/trellis_rules.hpp"
#include "codec/quality/transform/lifting.hpp"
#include "codec/quality/transform/tile_transform.hpp"
#include "codec/quality/transform/upsampler.hpp"

namespace insitu::device {
namespace {

static_assert(kClassCount == kFrequencyClassCount);

constexpr Index kAlignment = 128;
constexpr size_t kMinChunkBytes = 1 << 18;
// Covers a last, partial group of lanes in the trellis's tables, and the rounding in the inpainting's levels.
constexpr Index kPadding = 256;

Index align_size(Index size) { return ceil_div(size, kAlignment) * kAlignment; }
Shape to_shape(const Extent& extent) { return {int(extent[0]), int(extent[1]), int(extent[2])}; }

// Appends the passes that split the array of `extent` at `offset` along each of `axes`, which has a bit for each. The
// subbands follow each other from `position` on in the coefficients, and `stage` counts the axes that are done.
void plan_split(const Extent& extent, unsigned axes, int offset, int position, int stage, int capacity,
                std::vector<WaveletPass>& passes) {
  const int axis = std::countr_zero(axes);
  const unsigned later_axes = axes & (axes - 1);
  Shape shape{1, int(extent[axis]), 1};
  for (int other = 0; other < 3; ++other) {
    if (other != axis) shape[other < axis ? 0 : 2] *= extent[other];
  }
  if (stage == 0 && !later_axes) {
    // No pass works in place.
    passes.push_back({shape, offset, capacity, -1});
    offset = capacity;
  }
  const Extent low = get_half_extent(extent, axis, false);
  const int low_size = get_volume(low);
  const int low_offset = position + (later_axes ? (stage + 1) * capacity : 0);
  passes.push_back({shape, offset, low_offset, low_offset + low_size});
  if (!later_axes) return;
  plan_split(low, later_axes, low_offset, position, stage + 1, capacity, passes);
  plan_split(get_half_extent(extent, axis, true), later_axes, low_offset + low_size, position + low_size, stage + 1,
             capacity, passes);
}

std::vector<WaveletPass> plan_wavelet(const TileTransform& transform, int capacity) {
  std::vector<WaveletPass> passes;
  Extent extent = transform.extent;
  for (int level = 0; level < transform.subbands[0].level; ++level) {
    unsigned axes = 0;
    for (const Subband& subband : transform.subbands) axes |= subband.level == level ? subband.orientation : 0;
    plan_split(extent, axes, 0, 0, 0, capacity, passes);
    for (int axis = 0; axis < 3; ++axis) {
      if (axes >> axis & 1) extent = get_half_extent(extent, axis, false);
    }
  }
  return passes;
}

}  // namespace

template <class T>
std::span<const T> FieldTables::upload(Backend& backend, const std::vector<T>& table) {
  if (table.empty()) return {};
  const size_t size = align_size(table.size() * sizeof(T));
  if (size > free_space_.size()) {
    const size_t chunk_size = std::max(size, kMinChunkBytes);
    free_space_ = {chunks_.emplace_back(backend.allocate(chunk_size, MemoryKind::device)).get(), chunk_size};
  }
  std::byte* data = std::exchange(free_space_, free_space_.subspan(size)).data();
  backend.copy(data, table.data(), table.size() * sizeof(T));
  return {reinterpret_cast<const T*>(data), table.size()};
}

CellPlan FieldTables::plan_cells(Backend& backend, const Extent& extent, int reduction) {
  const Extent edges = get_cell_edges(extent, reduction);
  const auto transform = TileTransform::get(get_cell_counts(extent, edges), TransformKind::wavelet);
  CellPlan cells{};
  cells.edges = to_shape(edges);
  cells.counts = to_shape(transform->extent);
  cells.gain = std::sqrt(float(get_volume(edges)));
  for (int axis = 0; axis < 3; ++axis) {
    if (edges[axis] > 1) cells.taps[axis] = upload(backend, compute_taps(extent[axis], edges[axis])).data();
  }
  cells.passes = upload(backend, plan_wavelet(*transform, capacity_));
  std::vector<SubbandPlan> subbands;
  for (const Subband& subband : transform->subbands) {
    subbands.push_back({int(subband.offset), {}});
    std::ranges::copy(get_neighbour_offsets(subband.extent), subbands.back().neighbour_offsets.begin());
  }
  cells.subbands = upload(backend, subbands);
  cells.frequency_classes = upload(backend, transform->frequency_classes).data();
  for (int frequency_class = 0; frequency_class < kClassCount; ++frequency_class) {
    cells.class_samples[frequency_class] = upload(backend, transform->class_samples[frequency_class]);
    cells.class_sizes[frequency_class] = transform->class_sizes[frequency_class];
  }
  return cells;
}

FieldTables::FieldTables(Backend& backend, std::span<const TileGeometry> geometries) {
  for (const TileGeometry& geometry : geometries)
    capacity_ = std::max<int>(capacity_, align_size(get_volume(get_extent(geometry.box)) + kPadding));
  std::map<Extent, const CellPlan*> cells_by_extent;
  std::map<std::pair<Index, std::array<Border, 2>>, std::span<const Window>> windows_by_axis;
  std::vector<TilePlan> tile_plans;
  for (const auto& [box, borders] : geometries) {
    const Extent extent = get_extent(box);
    const CellPlan*& cells = cells_by_extent[extent];
    if (!cells) {
      std::vector<CellPlan> plans;
      for (int reduction = 0; reduction <= kMaxReduction; ++reduction)
        plans.push_back(plan_cells(backend, extent, reduction));
      cells = upload(backend, plans).data();
    }
    TilePlan tile{{box[0].begin, box[1].begin, box[2].begin}, to_shape(extent), history_size, cells, {}};
    Extent sum_counts = get_cell_counts(extent, {kBinEdge, kBinEdge, 1});
    window_capacity_ = std::max(window_capacity_, get_volume(sum_counts));
    for (int axis = 2; axis >= 0; --axis) {
      std::span<const Window>& windows = windows_by_axis[{extent[axis], borders[axis]}];
      if (windows.empty()) windows = upload(backend, list_windows(extent[axis], borders[axis]));
      tile.windows[axis] = windows;
      sum_counts[axis] = windows.size();
      window_capacity_ = std::max(window_capacity_, get_volume(sum_counts));
    }
    tile_plans.push_back(tile);
    history_size += align_size(get_volume(extent));
  }
  tiles = upload(backend, tile_plans);
}

std::vector<Workspace> FieldTables::allocate_workspaces(Backend& backend, int count, bool has_exempt_points,
                                                        bool is_pointwise, DeviceBuffer& buffer) const {
  std::vector<Workspace> workspaces(count);
  // Points each array into the memory at `base` unless that is null, and returns the total size.
  const auto assign_arrays = [&](std::byte* base) {
    size_t offset = 0;
    const auto assign = [&]<class T>(T*& array, Index size) {
      array = base && size > 0 ? reinterpret_cast<T*>(base + offset) : nullptr;
      offset += align_size(size * sizeof(T));
    };
    for (Workspace& workspace : workspaces) {
      workspace.capacity = capacity_;
      assign(workspace.truth, capacity_);
      assign(workspace.filled, has_exempt_points * capacity_);
      assign(workspace.coefficients, capacity_);
      for (float*& array : workspace.scratch) assign(array, capacity_);
      assign(workspace.residuals, capacity_);
      for (float*& array : workspace.window_sums) assign(array, window_capacity_);
      assign(workspace.multiples, capacity_);
      assign(workspace.corrections, is_pointwise * capacity_);
      assign(workspace.decisions, capacity_);
      assign(workspace.group_tables, 4 * capacity_ / kLaneCount);
      assign(workspace.sketch, kSketchSumCount);
      assign(workspace.record_cursor, 1);
    }
    return offset;
  };
  buffer = backend.allocate(assign_arrays(nullptr), MemoryKind::device);
  assign_arrays(buffer.get());
  return workspaces;
}

}  // namespace insitu::device
