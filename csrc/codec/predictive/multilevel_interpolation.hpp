// Traverses a tile from its first point to all of them, halving the spacing at each level. See sub_lattice.hpp.
//
// Each point is interpolated, corrected by a residual predictor, and quantised. Values are in quantiser steps from the
// midpoint of the range. Encoder and decoder run this same traversal, with arithmetic in a fixed order.
#pragma once

#include <cmath>

#include "codec/predictive/residual_coder.hpp"
#include "codec/predictive/residual_predictor.hpp"
#include "codec/predictive/sub_lattice.hpp"
#include "core/simd.hpp"

namespace insitu {

using ResidualPredictors = std::array<std::array<ResidualPredictor, kSubLatticeCount>, kMaxLevelCount>;

// W is the working type. A TileIo is the TileEncoder or TileDecoder of predictive_codec.cpp.
template <class W>
class MultilevelTraversal {
 public:
  // Codes a tile of `extent` whose values lie within ±`radius`, through `io`. `step_ratio` is the previous quantiser
  // step divided by this one, or 0 at a keyframe. `history` has count_coded_points(extent) entries.
  template <class TileIo>
  void code_tile(const Extent& extent, W first_point, W radius, float step_ratio, PackedResidual* history,
                 ResidualPredictors& predictors, TileIo& io) {
    radius_ = radius;
    step_ratio_ = step_ratio;
    history_ = history;
    coarse_level_.assign(2 + 2 * kPadding, 0);
    coarse_level_[kPadding] = first_point;
    for (int level = count_levels(extent) - 1; level >= 0; --level) {
      run_vectorised([&](auto) INSITU_LAMBDA {
        code_level(get_level_extent(extent, level), level, predictors[level].data(), io);
      });
      std::swap(coarse_level_, fine_level_);
    }
  }

 private:
  static constexpr int kPadding = 16;  // Values around a buffer that may be read, and never affect the result.
  using Values = std::vector<W, CacheAligned<W>>;

  // The state of one sub-lattice index, which passes from plane to plane. See ResidualFeatures.
  struct LatticeState {
    Values values;
    Floats previous_plane;
    Floats previous_plane_history;
    Floats adjacent;
    IndexMagnitudes magnitudes;
    IndexMagnitudes previous_magnitudes;
  };

  void reset_level_buffers(const Extent& extent, int level) {
    const SubLattice even_lattice = get_sub_lattice(extent, level, 0, 0);  // The largest of the four.
    const int size = even_lattice.size();
    const int padded_size = size + 2 * kPadding;
    for (LatticeState& state : states_) {
      state.values.assign(padded_size, 0);
      state.previous_plane.assign(size, 0);
      state.previous_plane_history.assign(size, 0);
      state.adjacent.assign(size, 0);
      state.magnitudes.reset(size, even_lattice.pitch);
      state.previous_magnitudes.reset(size, even_lattice.pitch);
    }
    interpolated_.resize(padded_size);
    indices_.resize(padded_size);
    last_coded_magnitudes_ = &states_[0].previous_magnitudes;
    if (level) fine_level_.assign(extent[0] * extent[1] * round_up_to_even(extent[2]) + 2 * kPadding, 0);
  }

  template <class TileIo>
  INSITU_INLINE void code_level(const Extent& extent, int level, ResidualPredictor* predictors, TileIo& io) {
    reset_level_buffers(extent, level);
    const SubLattice even_lattice = get_sub_lattice(extent, level, 0, 0);
    const int size = even_lattice.size();
    const int pitch = even_lattice.pitch;
    const int fine_pitch = round_up_to_even(extent[2]);
    // A coarse point's error propagates to many others, so coarse levels are quantised more finely.
    constexpr float kLevelSteps[] = {1, 0.8125f, 0.625f, 0.5f};
    const W step = kLevelSteps[std::min<int>(level, std::size(kLevelSteps) - 1)];

    for (int i = 0; i < extent[0]; ++i) {
      const W* decoded[kSubLatticeCount];
      for (int index = 0; index < kSubLatticeCount; ++index) {
        const SubLattice lattice = get_sub_lattice(extent, level, i, index);
        const bool is_copied = index == 0 && i % 2 == 0;
        decoded[index] = is_copied ? &coarse_level_[kPadding + i / 2 * size] : &states_[index].values[kPadding];
        if (is_copied || lattice.empty()) continue;
        if (index == 0) {
          const Stencil stencil = Stencil::make_midpoint(i / 2, (extent[0] + 1) / 2);
          stencil.apply(&coarse_level_[kPadding], size, size, interpolated_.data());
        } else if (index == 1) {
          interpolate_between_rows(decoded[0], even_lattice.row_count, lattice);
        } else {
          interpolate_between_columns(decoded[index - 2], even_lattice.column_count, lattice);
        }
        if (index == 3)
          average_rows(states_[2].previous_plane.data(), even_lattice.row_count, lattice, states_[3].adjacent.data());
        code_sub_lattice(lattice, step, states_[index], predictors[index], io);
      }
      for (int j = 0; j < extent[1]; ++j) {
        const W* even_columns = decoded[j % 2] + j / 2 * pitch;
        const W* odd_columns = decoded[2 + j % 2] + j / 2 * pitch;
        if (level) {
          W* fine_row = &fine_level_[kPadding + (i * extent[1] + j) * fine_pitch];
          interleave_columns(even_columns, odd_columns, extent[2], fine_row);
        } else if constexpr (TileIo::kIsDecoder) {
          interleave_columns(even_columns, odd_columns, extent[2], io.row_buffer.data());
          io.store_row(i, j);
        }
      }
    }
  }

  INSITU_INLINE void interpolate_between_rows(const W* source, int source_row_count, const SubLattice& lattice) {
    const int pitch = lattice.pitch;
    const int interior_count = std::max(source_row_count - 3, 0);
    W* out = interpolated_.data();
    if (interior_count)
      Stencil::make_midpoint(1, source_row_count).apply(source, pitch, interior_count * pitch, out + pitch);
    for (int j = 0; j < lattice.row_count; j += j ? 1 : 1 + interior_count)
      Stencil::make_midpoint(j, source_row_count).apply(source, pitch, pitch, out + j * pitch);
  }

  // Interpolates all rows as one long row, and then corrects the boundary columns.
  INSITU_INLINE void interpolate_between_columns(const W* source, int source_column_count, const SubLattice& lattice) {
    const int pitch = lattice.pitch;
    const int size = lattice.size();
    const int interior_count = std::max(source_column_count - 3, 0);
    W* out = interpolated_.data();
    Stencil::make_midpoint(1, 4).apply(source - 1, 1, size, out);
    for (int k = 0; k < lattice.column_count; k += k ? 1 : 1 + interior_count) {
      const Stencil stencil = Stencil::make_midpoint(k, source_column_count);
      for (int offset = 0; offset < size; offset += pitch) stencil.apply(source + offset, 1, 1, out + offset + k);
    }
  }

  // Averages each row of `source` with the next, if there is one.
  static INSITU_INLINE void average_rows(const float* source, int source_row_count, const SubLattice& lattice,
                                         float* __restrict out) {
    const int pitch = lattice.pitch;
    const int size = lattice.size();
    const int interior_size = (source_row_count - 1) * pitch;
    for (int n = 0; n < interior_size; ++n) out[n] = 0.5f * (source[n] + source[n + pitch]);
    for (int n = interior_size; n < size; ++n) out[n] = source[n];
  }

  static INSITU_INLINE void interleave_columns(const W* even_columns, const W* odd_columns, int column_count,
                                               W* __restrict out) {
    for (int k = 0; k < column_count / 2; ++k) {
      out[2 * k] = even_columns[k];
      out[2 * k + 1] = odd_columns[k];
    }
    if (column_count % 2) out[column_count - 1] = even_columns[column_count / 2];
  }

  template <class TileIo>
  INSITU_INLINE void code_sub_lattice(const SubLattice& lattice, W step, LatticeState& state,
                                      ResidualPredictor& predictor, TileIo& io) {
    const int size = lattice.size();
    const ResidualFeatures features{history_, state.previous_plane.data(), state.previous_plane_history.data(),
                                    state.adjacent.data()};
    W* values = &state.values[kPadding];
    W* indices = indices_.data();
    std::swap(state.magnitudes, state.previous_magnitudes);
    IndexMagnitudes& last_coded =
        last_coded_magnitudes_ == &state.magnitudes ? state.previous_magnitudes : *last_coded_magnitudes_;
    IndexPlane<W> plane{indices, size, lattice.pitch, state.magnitudes, state.previous_magnitudes, last_coded};
    if constexpr (TileIo::kIsDecoder) {
      const auto weights = predictor.decode(size, io.pair_coder.range_decoder);
      io.pair_coder.decode(plane);
      reconstruct_points<true>(features, weights, interpolated_.data(), size, step, indices, values);
    } else {
      io.load_values(lattice, values);
      plane.prefetch_addresses = {reinterpret_cast<const char*>(history_ + size), io.get_prefetch_address(lattice)};
      const auto weights =
          predictor.encode(values, interpolated_.data(), features, step_ratio_, size, io.pair_coder.range_encoder);
      reconstruct_points<false>(features, weights, interpolated_.data(), size, step, indices, values);
      std::fill_n(indices + size, kPadding, W(0));
      io.pair_coder.encode(plane);
    }
    history_ += size;
    last_coded_magnitudes_ = &state.magnitudes;
  }

  // Writes the decoded values to `values`, and updates `features`. The decoder passes the quantisation `indices`. The
  // encoder passes the original `values` instead, from which it computes the indices.
  template <bool IsDecoder>
  INSITU_INLINE void reconstruct_points(ResidualFeatures features, ResidualPredictor::Weights w, const W* interpolated,
                                        int size, W step, W* indices, W* values) const {
    constexpr W kRoundingBias = 1.5 / std::numeric_limits<W>::epsilon();  // Adding it rounds to an integer.
    constexpr float kFlushBias = 1024;  // Adding it keeps a residual from decaying to a subnormal.
    const W radius = radius_;
    const W inverse_step = 1 / step;
    const float step_ratio = step_ratio_;
    const float has_history = step_ratio > 0;
#pragma GCC ivdep
    for (int n = 0; n < size; ++n) {
      const auto f = features.get_values(n, step_ratio);
      const W unclipped = interpolated[n] + (((w[0] * f[0] + w[1] * f[1]) + (w[2] * f[2] + w[3] * f[3])) + w[4] * f[4]);
      const W prediction = std::min(std::max(unclipped, -radius), radius);
      W index = indices[n];
      if constexpr (!IsDecoder) {
        const W error = (values[n] - prediction) * inverse_step;
        index = error == error ? (error + kRoundingBias) - kRoundingBias : 0;
        indices[n] = index;
      }
      const W value = std::min(std::max(prediction + index * step, -radius), radius);
      values[n] = value;
      const float residual = (float(value - interpolated[n]) + kFlushBias) - kFlushBias;
      features.history[n] = PackedResidual::pack(residual, (residual - f[0]) * has_history);
      features.adjacent[n] = f[2];
      features.previous_plane[n] = residual;
      features.previous_plane_history[n] = f[0];
    }
  }

  W radius_;
  float step_ratio_;
  PackedResidual* history_;  // Of the next sub-lattice.
  Values coarse_level_;
  Values fine_level_;
  Values interpolated_;
  Values indices_;
  LatticeState states_[kSubLatticeCount];
  IndexMagnitudes* last_coded_magnitudes_;
};

}  // namespace insitu
