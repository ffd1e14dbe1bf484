#include "codec/predictive/predictive_codec.hpp"

namespace insitu {
namespace {

constexpr Index kMaxTileSize = 1 << 22;
constexpr Index kMaxPlaneSize = 1 << 15;
constexpr Index kMaxTileEdge = 1 << 12;
constexpr Index kMinTileColumns = 256;
constexpr Index kMinRowLength = 16;           // Of the innermost axis, if any axis is that long.
constexpr Index kMaxPointsPerByte = 1 << 14;  // So that a record's size limits what its decoder allocates.
constexpr double kMaxStepRatio = 256;         // Between a frame and the one that predicts it.
constexpr int kFirstPointScale = 16;          // A tile's first point is stored in 16ths of a quantiser step.

constexpr int kKeyframeFlag = 1;
constexpr int kFloat64Flag = 2;
constexpr int kAxisOrderShift = 2;

using AxisOrder = std::array<int, 3>;
constexpr AxisOrder kAxisOrders[] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

Extent permute_axes(const Extent& extent, const AxisOrder& order) {
  return {extent[order[0]], extent[order[1]], extent[order[2]]};
}

template <class T>
View<T> permute_axes(View<T> view, const AxisOrder& order) {
  return {view.data, permute_axes(view.extent, order), permute_axes(view.stride, order)};
}

// Returns the memory order, except that short axes go outermost, and a 2D field becomes planes of one row.
AxisOrder select_axis_order(const Extent& extent, const Extent& stride) {
  AxisOrder order{0, 1, 2};
  const Index min_length = std::min(std::ranges::max(extent), kMinRowLength);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int axis) { return std::pair(extent[axis] < min_length, std::abs(stride[axis])); });
  if (extent[order[0]] == 1) std::swap(order[0], order[1]);
  return order;
}

// Converts between values of type T and quantiser steps from the range's midpoint, in the working type W.
template <class T, class W>
struct Normalisation {
  using Wider = std::common_type_t<T, W>;
  Wider midpoint;
  Wider step;
  W radius;  // In quantiser steps.

  Normalisation(Range range, double quantiser_step)
      : midpoint(range.get_midpoint()),
        step(quantiser_step),
        radius(std::max(range.high - midpoint, midpoint - range.low) / step) {}
};

// The encoder's TileIo for MultilevelTraversal.
template <class T, class W>
struct TileEncoder {
  static constexpr bool kIsDecoder = false;
  View<const T> tile;
  ValidFilter<T> inlier_filter;
  Normalisation<T, W> normalisation;
  PairEncoder pair_coder;

  // Returns the quarter of the next plane that is prefetched while `lattice` is coded.
  const char* get_prefetch_address(const SubLattice& lattice) const {
    const Index plane = std::min(lattice.origin[0] + lattice.spacing, tile.extent[0] - 1);
    const Index quarter = (lattice.origin[1] > 0) + 2 * (lattice.origin[2] > 0);
    return reinterpret_cast<const char*>(tile.get_row(plane, quarter * tile.extent[1] / 4));
  }

  // Writes the normalised values of `lattice` to `out`, with NaN at masked points and in the padding.
  INSITU_INLINE void load_values(const SubLattice& lattice, W* __restrict out) const {
    const ValidFilter<T> is_inlier = inlier_filter;
    const auto midpoint = normalisation.midpoint;
    const auto inverse_step = 1 / normalisation.step;
    const int column_count = lattice.column_count;
    const int pitch = lattice.pitch;
    const auto load_rows = [&](auto stride) INSITU_LAMBDA {
      for (int j = 0; j < lattice.row_count; ++j) {
        const T* source = &tile(lattice.origin[0], lattice.origin[1] + 2 * j * lattice.spacing, lattice.origin[2]);
        out[pitch - 2] = NAN;
        out[pitch - 1] = NAN;
        for (int k = 0; k < column_count; ++k)
          out[k] = is_inlier(source[k * stride]) ? W((source[k * stride] - midpoint) * inverse_step) : W(NAN);
        out += pitch;
      }
    };
    const Index stride = 2 * lattice.spacing * tile.stride[2];
    if (stride == 2) {
      load_rows(std::integral_constant<Index, 2>{});  // A constant stride vectorises.
    } else {
      load_rows(stride);
    }
  }

  // Returns the tile's first point, in units of 1 / kFirstPointScale steps.
  W quantise_first_point() const {
    W values[2];
    load_values({.origin = {}, .spacing = 1, .row_count = 1, .column_count = 1, .pitch = 2}, values);
    return std::isnan(values[0]) ? 0 : std::round(kFirstPointScale * values[0]);
  }
};

// The decoder's TileIo for MultilevelTraversal.
template <class T, class W>
struct TileDecoder {
  static constexpr bool kIsDecoder = true;
  View<T> tile;
  Range range;
  Normalisation<T, W> normalisation;
  PairDecoder pair_coder;
  std::vector<W> row_buffer = std::vector<W>(tile.extent[2]);

  // Converts `row_buffer` to row (i, j) of the tile.
  INSITU_INLINE void store_row(Index i, Index j) const {
    if (!tile.data) return;
    using Wider = typename Normalisation<T, W>::Wider;
    const Wider low = range.low;
    const Wider high = range.high;
    const Wider midpoint = normalisation.midpoint;
    const Wider step = normalisation.step;
    const W* __restrict source = row_buffer.data();
    T* __restrict target = tile.get_row(i, j);
    const Index stride = tile.stride[2];
    const Index column_count = tile.extent[2];
    for (Index k = 0; k < column_count; ++k)
      target[k * stride] = std::min(std::max(source[k] * step + midpoint, low), high);
  }
};

// Calls work(traversal) with this thread's MultilevelTraversal of the working type, which keeps its buffers.
template <class Work>
void dispatch_working_type(bool uses_float64, Work work) {
  thread_local MultilevelTraversal<float> float32_traversal;
  thread_local MultilevelTraversal<double> float64_traversal;
  if (uses_float64) {
    work(float64_traversal);
  } else {
    work(float32_traversal);
  }
}

}  // namespace

void PredictiveCodec::reset(const Extent& extent, const AxisOrder& axis_order) {
  pair_model_.emplace();
  predictors_ = {};
  if (axis_order == axis_order_) return;
  axis_order_ = axis_order;
  tiles_.clear();
  const Extent permuted = permute_axes(extent, axis_order);
  const Index max_columns = permuted[0] == 1 ? kMaxPlaneSize : std::max(kMaxTileEdge / permuted[1], kMinTileColumns);
  const Index columns = std::min(permuted[2], max_columns);
  const Index rows = std::min(permuted[1], kMaxPlaneSize / columns);
  const Index planes = std::min(kMaxTileSize / (rows * columns), kMaxTileEdge);
  for (const Box& box : split_evenly(permuted, {planes, rows, columns}))
    tiles_.push_back({box, std::vector<PackedResidual>(count_coded_points(get_extent(box)))});
}

bool PredictiveCodec::can_predict(double step) const {
  return step <= kMaxStepRatio * step_ && step_ <= kMaxStepRatio * step;
}

float PredictiveCodec::begin_frame(double step, bool is_keyframe) {
  const float step_ratio = is_keyframe ? 0 : step_ / step;
  step_ = step;
  return step_ratio;
}

template <class T>
void PredictiveCodec::encode(const FieldSource<T>& field, const FieldHeader& header, Quantiser quantiser,
                             bool is_keyframe, ByteWriter& out) {
  is_keyframe = is_keyframe || !can_predict(quantiser.step);
  if (is_keyframe) reset(field.view.extent, select_axis_order(field.view.extent, field.view.stride));
  const float step_ratio = begin_frame(quantiser.step, is_keyframe);
  const int order_index = std::ranges::find(kAxisOrders, axis_order_) - kAxisOrders;
  out.write_varint(is_keyframe * kKeyframeFlag | quantiser.uses_float64 * kFloat64Flag |
                   order_index << kAxisOrderShift);
  out.write_fixed(step_);
  std::vector<T> host_buffer;
  dispatch_working_type(quantiser.uses_float64, [&]<class W>(MultilevelTraversal<W>& traversal) {
    for (Tile& tile : tiles_) {
      Box field_box;
      for (int axis = 0; axis < 3; ++axis) field_box[axis_order_[axis]] = tile.box[axis];
      const Extent extent = get_extent(tile.box);
      const Index max_lattice_count = 2 * kSubLatticeCount * (extent[0] + kMaxLevelCount);
      const Index max_symbol_count =
          std::ssize(tile.history) + max_lattice_count * (ResidualPredictor::kMaxSymbolCount + 1 + kPairsPerGroup);
      TileEncoder<T, W> encoder{permute_axes(field.get_host_view(field_box, host_buffer), axis_order_),
                                header.get_inlier_filter<T>(),
                                {header.range, step_},
                                {*pair_model_, max_symbol_count}};
      const W first_point = encoder.quantise_first_point();
      out.write_zigzag(first_point);
      traversal.code_tile(extent, first_point / kFirstPointScale, encoder.normalisation.radius, step_ratio,
                          tile.history.data(), predictors_, encoder);
      encoder.pair_coder.finish(ceil_div(get_volume(extent), kMaxPointsPerByte), out);
    }
  });
}

void PredictiveCodec::check_section_size(const ByteReader& in, const Extent& extent) {
  if (std::ssize(in.remaining) < get_volume(extent) / kMaxPointsPerByte)
    throw CorruptRecordError(concat("predictive section of ", in.remaining.size(),
                                    " bytes is too short for its block of ", get_volume(extent), " points"));
}

template <class T>
void PredictiveCodec::decode(ByteReader& in, Range range, View<T> values) {
  const int flags = in.read_varint("predictive codec flags", (std::ssize(kAxisOrders) << kAxisOrderShift) - 1);
  const bool is_keyframe = flags & kKeyframeFlag;
  const Quantiser quantiser{in.read_fixed<double>(), bool(flags & kFloat64Flag)};
  quantiser.check_range(range, sizeof(T));
  if (is_keyframe) {
    reset(values.extent, kAxisOrders[flags >> kAxisOrderShift]);
  } else if (!can_predict(quantiser.step)) {
    throw CorruptRecordError(concat("a bounded field with quantiser step ", quantiser.step,
                                    " is no keyframe, but the step that predicts it is missing"));
  }
  const float step_ratio = begin_frame(quantiser.step, is_keyframe);
  dispatch_working_type(quantiser.uses_float64, [&]<class W>(MultilevelTraversal<W>& traversal) {
    for (Tile& tile : tiles_) {
      const Extent extent = get_extent(tile.box);
      const W first_point = W(in.read_zigzag()) / kFirstPointScale;
      const View<T> tile_values =
          values.data ? permute_axes(values, axis_order_).get_subview(tile.box) : View<T>{nullptr, extent, {}};
      TileDecoder<T, W> decoder{tile_values, range, {range, step_}, {*pair_model_, in}};
      traversal.code_tile(extent, first_point, decoder.normalisation.radius, step_ratio, tile.history.data(),
                          predictors_, decoder);
      if (get_volume(extent) == 1) {  // Such a tile has no level.
        decoder.row_buffer[0] = first_point;
        decoder.store_row(0, 0);
      }
    }
  });
}

template void PredictiveCodec::encode(const FieldSource<float>&, const FieldHeader&, Quantiser, bool, ByteWriter&);
template void PredictiveCodec::encode(const FieldSource<double>&, const FieldHeader&, Quantiser, bool, ByteWriter&);
template void PredictiveCodec::decode(ByteReader&, Range, View<float>);
template void PredictiveCodec::decode(ByteReader&, Range, View<double>);

}  // namespace insitu
