// One pass of a separable filter: a banded linear map along one axis.
#pragma once

#include "core/geometry.hpp"
#include "core/simd.hpp"

namespace insitu {

// Computes output[o, p, i] = sum over t of weights[p, t] * input[o, source_indices[p, t], i], for p < point_count and
// t < tap_count. `input` has `input_extent`, and all arrays are C-contiguous.
inline void apply_taps(const float* input, const Extent& input_extent, const Index* source_indices,
                       const float* weights, Index point_count, Index tap_count, float* output) {
  const Index outer_count = input_extent[0];
  const Index input_length = input_extent[1];
  const Index inner_count = input_extent[2];
  run_vectorised([&](auto vector_bytes) INSITU_LAMBDA {
    using FloatSimd = Simd<float, vector_bytes()>;
    constexpr int kLanes = FloatSimd::lanes;
    for (Index outer = 0; outer < outer_count; ++outer) {
      const float* input_plane = input + outer * input_length * inner_count;
      for (Index point = 0; point < point_count; ++point) {
        const Index* tap_indices = source_indices + point * tap_count;
        const float* tap_weights = weights + point * tap_count;
        float* output_row = output + (outer * point_count + point) * inner_count;
        Index inner = 0;
        // Advances `inner` in groups of VectorCount vectors, as far as they fit.
        const auto filter_vectors = [&]<int VectorCount>(IntConstant<VectorCount>) INSITU_LAMBDA {
          for (; inner + VectorCount * kLanes <= inner_count; inner += VectorCount * kLanes) {
            typename FloatSimd::Vector sums[VectorCount] = {};
            for (Index tap = 0; tap < tap_count; ++tap) {
              const float* source = input_plane + tap_indices[tap] * inner_count + inner;
#pragma GCC unroll 8
              for (int n = 0; n < VectorCount; ++n) sums[n] += FloatSimd::load(source + n * kLanes) * tap_weights[tap];
            }
#pragma GCC unroll 8
            for (int n = 0; n < VectorCount; ++n) FloatSimd::store(output_row + inner + n * kLanes, sums[n]);
          }
        };
        filter_vectors(IntConstant<8>{});
        filter_vectors(IntConstant<1>{});
        for (; inner < inner_count; ++inner) {
          float sum = 0;
          for (Index tap = 0; tap < tap_count; ++tap) {
            sum += input_plane[tap_indices[tap] * inner_count + inner] * tap_weights[tap];
          }
          output_row[inner] = sum;
        }
      }
    }
  });
}

}  // namespace insitu
