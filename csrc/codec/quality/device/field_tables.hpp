// The tables that describe a field's tile groups to the kernels. They are uploaded once, and never change.
#pragma once

#include "codec/quality/device/backend.hpp"

namespace insitu::device {

class FieldTables {
 public:
  // Queues the upload of the tables for the tile groups with `geometries`.
  FieldTables(Backend& backend, std::span<const TileGeometry> geometries);

  // Returns `count` workspaces in a new `buffer`. The flags say whether they need `filled` and `corrections`.
  std::vector<Workspace> allocate_workspaces(Backend& backend, int count, bool has_exempt_points, bool is_pointwise,
                                             DeviceBuffer& buffer) const;

  std::span<const TilePlan> tiles;  // in the backend's memory
  Index history_size = 0;           // in coefficients

 private:
  template <class T>
  std::span<const T> upload(Backend& backend, const std::vector<T>& table);
  CellPlan plan_cells(Backend& backend, const Extent& extent, int reduction);

  int capacity_ = 0;
  Index window_capacity_ = 0;
  std::vector<DeviceBuffer> chunks_;
  std::span<std::byte> free_space_;  // in the last chunk
};

}  // namespace insitu::device
