#include "codec/transform/transform_codec.hpp"

#include <cmath>
#include <map>

namespace insitu {
namespace {

constexpr int kExponentsPerOctave = 8;
constexpr int kMaxStepExponent = 13 * kExponentsPerOctave;  // Up to this, float32 still holds the coefficients.
constexpr double kMaxStepRatio = 256;                       // Between a frame and the one that predicts it.
constexpr double kMaxStepsFromOffset = 0x1p14;
constexpr Index kMaxPencilTileSize = 1024;

// Returns about 2^(-step_exponent / 8) of `range`, so that a field is coded identically in any units.
double decode_step(int step_exponent, Range range) {
  constexpr int kMantissaBits = 9;
  constexpr int kMantissas[kExponentsPerOctave] = {512, 470, 431, 395, 362, 332, 304, 279};
  return range.get_width() * std::ldexp(kMantissas[step_exponent % kExponentsPerOctave],
                                        -kMantissaBits - step_exponent / kExponentsPerOctave);
}

int find_step_exponent(double step, Range range) {
  return std::clamp<double>(std::round(-kExponentsPerOctave * std::log2(step / range.get_width())), 0,
                            kMaxStepExponent);
}

struct Workspace {
  Floats values;
  Floats coefficients;
  TileCoder::Scratch scratch;
};

// Returns this thread's buffers, large enough for a tile of `shape`.
Workspace& get_workspace(const TileShape& shape) {
  thread_local Workspace workspace;
  if (workspace.values.size() < size_t(shape.size())) {
    workspace.values = Floats(shape.size());
    workspace.coefficients = Floats(shape.size());
  }
  workspace.scratch.reserve(shape);
  return workspace;
}

// Converts `values` to quantiser steps from `offset`. It clips them first, because rounding can put a mean just outside
// `range`, which is many steps if the range is tiny.
template <class T>
void load_tile(View<const T> values, Range range, double offset, double step, const TileShape& shape, float* out) {
  constexpr int kPrefetchBytes = 128;  // Reaches into a later tile.
  const double inverse_step = 1 / step;
  const T low = range.low;
  const T high = range.high;
  run_vectorised([&](auto) INSITU_LAMBDA {
    const Index stride = values.stride[2];
    for (int i = 0; i < shape.planes; ++i) {
      for (int j = 0; j < shape.rows; ++j) {
        const T* __restrict source = values.get_row(i, j);
        float* __restrict target = out + shape.get_offset(i, j);
        __builtin_prefetch(reinterpret_cast<const char*>(source) + kPrefetchBytes);
        for (int k = 0; k < shape.columns; ++k)
          target[k] = (std::min(std::max(source[k * stride], low), high) - offset) * inverse_step;
      }
    }
  });
}

// The inverse of load_tile.
void store_tile(const float* in, const TileShape& shape, Range range, double offset, double step, View<double> values) {
  run_vectorised([&](auto) INSITU_LAMBDA {
    // Local copies cannot alias the output.
    const Index stride = values.stride[2];
    const double low = range.low;
    const double high = range.high;
    const double local_step = step;
    const double local_offset = offset;
    for (int i = 0; i < shape.planes; ++i) {
      for (int j = 0; j < shape.rows; ++j) {
        const float* __restrict source = in + shape.get_offset(i, j);
        double* __restrict target = values.get_row(i, j);
        for (int k = 0; k < shape.columns; ++k)
          target[k * stride] = std::min(std::max(source[k] * local_step + local_offset, low), high);
      }
    }
  });
}

// Small tiles suit a coarse grid, where features are a few cells wide. A line or a pencil would have too many of them.
int select_tile_edge(const Extent& extent, TransformCodec::Options options) {
  Index largest_tile_size = 1;
  for (const Index length : extent) largest_tile_size *= std::min<Index>(length, kTileEdge);
  const bool is_pencil = largest_tile_size <= kMaxPencilTileSize && std::ranges::count(extent, 1) != 1;
  return is_pencil ? kTileEdge : options.max_tile_edge;
}

// Returns `extent`, if `in` has at least one byte for each of its tiles.
const Extent& check_section_size(const Extent& extent, TransformCodec::Options options, const ByteReader& in) {
  const int edge = select_tile_edge(extent, options);
  const Index tile_count = ceil_div(extent[0], edge) * ceil_div(extent[1], edge) * ceil_div(extent[2], edge);
  if (std::ssize(in.remaining) < tile_count)
    throw CorruptRecordError(concat("transform-coded data of ", in.remaining.size(),
                                    " bytes is too short for its block of ", tile_count, " tiles"));
  return extent;
}

}  // namespace

TransformCodec::TransformCodec(const Extent& extent, Options options)
    : extent_(extent), keeps_history_(options.keeps_history) {
  const int edge = select_tile_edge(extent, options);
  tile_boxes_ = split_evenly(extent, {edge, edge, edge});
  std::map<Extent, size_t> first_coders;  // By tile shape. Copying a coder is far faster than constructing one.
  for (const Box& box : tile_boxes_) {
    const Extent tile_extent = insitu::get_extent(box);
    const auto [first_coder, is_new_shape] = first_coders.try_emplace(tile_extent, tile_coders_.size());
    coder_indices_.push_back(keeps_history_ ? tile_coders_.size() : first_coder->second);
    if (is_new_shape) {
      tile_coders_.emplace_back(TileShape(tile_extent), options.tracks_magnitudes);
    } else if (keeps_history_) {
      tile_coders_.push_back(tile_coders_[first_coder->second]);
    }
  }
}

TransformCodec::TransformCodec(const Extent& extent, Options options, const ByteReader& in)
    : TransformCodec(check_section_size(extent, options, in), options) {}

bool TransformCodec::can_predict(Range range, double step) const {
  const double radius = std::max(range.high - offset_, offset_ - range.low);
  return keeps_history_ && frames_since_keyframe_ >= 0 && step <= kMaxStepRatio * step_ &&
         step_ <= kMaxStepRatio * step && radius <= kMaxStepsFromOffset * step;
}

float TransformCodec::begin_frame(Range range, double step, bool is_keyframe) {
  const float step_ratio = is_keyframe ? 1 : step_ / step;
  if (is_keyframe) offset_ = range.get_midpoint();
  frames_since_keyframe_ = is_keyframe ? 0 : frames_since_keyframe_ + 1;
  step_ = step;
  return step_ratio;
}

template <class T>
void TransformCodec::encode(View<const T> values, Range range, double requested_step, bool is_keyframe,
                            ByteWriter& out) {
  const int step_exponent = find_step_exponent(requested_step, range);
  const double step = decode_step(step_exponent, range);
  is_keyframe = is_keyframe || !can_predict(range, step);
  out.write_fixed<std::uint8_t>(2 * step_exponent + is_keyframe);
  const float step_ratio = begin_frame(range, step, is_keyframe);
  for (size_t tile = 0; tile < tile_boxes_.size(); ++tile) {
    TileCoder& coder = tile_coders_[coder_indices_[tile]];
    const TileShape& shape = coder.get_shape();
    Workspace& workspace = get_workspace(shape);
    load_tile(values.get_subview(tile_boxes_[tile]), range, offset_, step, shape, workspace.values.data());
    forward_dct(shape, workspace.values.data(), workspace.coefficients.data());
    out.write_length_prefixed(
        coder.encode(workspace.coefficients.data(), frames_since_keyframe_, step_ratio, workspace.scratch));
  }
}

void TransformCodec::decode(ByteReader& in, Range range, View<double> values) {
  const int header = in.read_fixed<std::uint8_t>();
  const double step = decode_step(header / 2, range);
  const bool is_keyframe = header & 1;
  if (!is_keyframe && !can_predict(range, step))
    throw CorruptRecordError(concat("a transform-coded grid with quantiser step ", step,
                                    " is no keyframe, but the step that predicts it is missing"));
  const float step_ratio = begin_frame(range, step, is_keyframe);
  for (size_t tile = 0; tile < tile_boxes_.size(); ++tile) {
    TileCoder& coder = tile_coders_[coder_indices_[tile]];
    const TileShape& shape = coder.get_shape();
    Workspace& workspace = get_workspace(shape);
    coder.decode(in.read_length_prefixed(), frames_since_keyframe_, step_ratio, workspace.scratch);
    if (!values.data) continue;
    inverse_dct(shape, workspace.scratch.decoded.data(), workspace.values.data());
    store_tile(workspace.values.data(), shape, range, offset_, step, values.get_subview(tile_boxes_[tile]));
  }
}

template void TransformCodec::encode(View<const float>, Range, double, bool, ByteWriter&);
template void TransformCodec::encode(View<const double>, Range, double, bool, ByteWriter&);

}  // namespace insitu
