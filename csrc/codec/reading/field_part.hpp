// Produces the values of any box from decoded blocks and tile groups. All boxes here are in the grid's global indices.
#pragma once

#include "codec/coarse/constraints.hpp"
#include "codec/reading/decoded_block.hpp"
#include "codec/reading/tile_group_decoder.hpp"

namespace insitu {

// One tile group of a field, or all of the field in a block where it is not tiled.
class FieldPart {
 public:
  // Throws std::invalid_argument unless `block` has the field `field_index`, and is tiled there exactly if `tile_group`
  // is given. Both must come from the same record.
  FieldPart(std::shared_ptr<const DecodedBlock> block, Index field_index,
            std::shared_ptr<const DecodedTileGroup> tile_group);

  // Returns whether it holds only cell means, so that write_values constrains values instead of replacing them.
  bool has_cell_means() const { return field && !field->cell_means.empty(); }
  bool has_values() const { return !field || field->values.data || tile_group; }
  const MaskedValues& get_masked_values() const;
  // Splits the overlap with `request` into boxes of a bounded size, at the boundaries of coarse cells.
  std::vector<Box> split_overlap(const Box& request) const;

  // Writes `box`, which lies within `points`, to `values`. If it has_cell_means, `box` must consist of whole cells
  // except where the block ends, and `partial_cell_sums` must hold the cells that it shares with other blocks.
  template <class T>
  void write_values(const Box& box, const PartialCellSums& partial_cell_sums, View<T> values) const;
  // Writes the constant regions and the masked values of `box` to `values`, and moves the others off the fill value.
  template <class T>
  void write_exact_values(const Box& box, View<T> values) const;
  // Writes 0 at the same points of `values`.
  void clear_exact_points(const Box& box, View<double> values) const;

  std::shared_ptr<const DecodedBlock> block;
  Index field_index;
  std::shared_ptr<const DecodedTileGroup> tile_group;
  const DecodedField* field = nullptr;  // Null if the block is stored as plain values.
  Axes axes;
  Box block_points;
  Box points;

 private:
  template <class T>
  void write_inliers(const Box& box, View<T> values) const;
};

// Writes what `parts` hold of `request` to `values`, with run_parallel. Where they have only cell means, `values` must
// hold a generator's output, which is constrained. Throws std::invalid_argument if `request` splits such a cell.
template <class T>
void write_parts(std::span<const FieldPart> parts, const Box& request, View<T> values);

}  // namespace insitu
