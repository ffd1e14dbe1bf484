#include "codec/coarse/cell_sums.hpp"

#include "codec/masks/valid_values.hpp"

namespace insitu {
namespace {

template <class T>
class PartAccumulator {
 public:
  PartAccumulator(const CellSums& target, const FieldPart& part, const MissingRule& rule)
      : target_(target), part_(part), rule_(rule), axes_(part.axes), filter_(part.block->layout.filter) {
    for (int axis = 0; axis < 3; ++axis)
      request_[axis] = {target.cells[axis].begin * axes_[axis].scale, target.cells[axis].end * axes_[axis].scale};
  }

  // For a part that is constant or has cell means.
  void add_cell_means() const {
    const DecodedField& field = *part_.field;
    const Box block_cells = get_cells(part_.points);
    const Extent extent = get_extent(block_cells);
    for_each_index(intersect_boxes(block_cells, target_.cells), [&](Index i, Index j, Index k) {
      const Index cell =
          ((i - block_cells[0].begin) * extent[1] + j - block_cells[1].begin) * extent[2] + k - block_cells[2].begin;
      const double count = field.inlier_counts.empty() ? get_volume(get_extent(get_support({i, j, k}, part_.points)))
                                                       : field.inlier_counts[cell];
      add_mean({i, j, k}, count, field.cell_means.empty() ? field.metadata.header.range.low : field.cell_means[cell]);
    });
  }

  void add_outliers() const {
    const Box box = get_relative_box(intersect_boxes(request_, part_.points), part_.points);
    part_.get_masked_values().for_each_span(box, [&](Index i, Index j, Span columns, std::uint64_t pattern) {
      const T value = std::bit_cast<T>(BitPattern<T>(pattern));
      if (rule_.is_missing(value)) return;
      for (Index k = columns.begin; k < columns.end; ++k) {
        Extent cell{i, j, k};
        Box point;
        for (int axis = 0; axis < 3; ++axis) {
          const Index index = part_.points[axis].begin + cell[axis];
          point[axis] = {index, index + 1};
          cell[axis] = index / axes_[axis].scale;
        }
        add_mean(cell, get_volume(get_extent(get_support(cell, point))), value);
      }
    });
  }

  // For a part with full-resolution values, of which only those within `range` count.
  void add_values(Range range) const {
    std::vector<T> buffer;
    for (const Box& box : part_.split_overlap(request_)) {
      buffer.resize(get_volume(get_extent(box)));
      const auto values = View<T>::make_contiguous(buffer.data(), get_extent(box));
      part_.write_values(box, {}, values);
      for_each_index(get_cells(box), [&](Index u, Index v, Index w) {
        double count = 0;
        double sum = 0;
        ValidSummary summary;
        for_each_index(get_relative_box(get_support({u, v, w}, box), box), [&](Index i, Index j, Index k) {
          const T value = values(i, j, k);
          if (!(range.low <= value && value <= range.high) || rule_.is_missing(value)) return;
          ++count;
          sum += point_weight_ * value;
          summary.include_value(value);
        });
        // Clipping keeps the value of a constant cell exact.
        if (count > 0)
          add_mean({u, v, w}, count, std::clamp(sum / (count * point_weight_), summary.range.low, summary.range.high));
      });
    }
  }

  // A lossless field has no header, so its outliers are detected as the writer would have.
  Range find_inlier_range() const {
    if (part_.field && part_.field->mode != FieldMode::lossless) return part_.field->metadata.header.range;
    const auto source = make_cpu_field_source(part_.block->get_field_values<T>(part_.field_index), axes_);
    FieldStatistics<T> statistics;
    const MaskedField<T> masked_field(*source, rule_, false, statistics);
    return statistics.range;
  }

 private:
  // Returns the cells whose support intersects `points`.
  Box get_cells(const Box& points) const {
    Box cells;
    for (int axis = 0; axis < 3; ++axis)
      cells[axis] = Axis{axes_[axis].length, axes_[axis].scale, points[axis]}.get_cells(filter_);
    return cells;
  }

  // Returns the support of `cell` within `points`.
  Box get_support(const Extent& cell, const Box& points) const {
    Box support;
    for (int axis = 0; axis < 3; ++axis) support[axis] = axes_[axis].get_support(cell[axis], filter_) & points[axis];
    return support;
  }

  void add_mean(Extent cell, double point_count, double mean) const {
    if (point_count == 0) return;
    for (int axis = 0; axis < 3; ++axis) cell[axis] -= target_.cells[axis].begin;
    target_.sums(cell[0], cell[1], cell[2]) += point_count * point_weight_ * mean;
    target_.weights(cell[0], cell[1], cell[2]) += point_count * point_weight_;
  }

  const CellSums& target_;
  const FieldPart& part_;
  const MissingRule& rule_;
  Axes axes_;
  Filter filter_;
  Box request_;  // The points of the target's cells.
  // A power of two, so that a cell that lies in one block keeps its mean exactly.
  double point_weight_ = 1.0 / std::bit_ceil(std::uint64_t(axes_[0].scale * axes_[1].scale * axes_[2].scale));
};

}  // namespace

void CellSums::add_part(const FieldPart& part, const MissingRule& rule, bool include_outliers) const {
  dispatch_float_type(part.block->layout.type, [&]<class T>(T) {
    const PartAccumulator<T> accumulator(*this, part, rule);
    if (part.has_values())
      return accumulator.add_values(include_outliers ? Range{-INFINITY, INFINITY} : accumulator.find_inlier_range());
    accumulator.add_cell_means();
    if (include_outliers) accumulator.add_outliers();
  });
}

}  // namespace insitu
