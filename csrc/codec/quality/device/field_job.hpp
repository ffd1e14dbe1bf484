// The data that the device encoder's kernels read and write. All pointers are to the backend's memory.
//
// The kernels are templates over an executor, which is a CUDA thread block or a plain loop on the host:
//
//   for_each(count, visit)             calls visit(index) for each index below `count`, in any order
//   reduce(count, get_terms, combine)  the same, and folds the returned arrays from zeros, in a fixed order
//   Executor::fetch_add(counter, n)    an atomic addition, for use inside those two
//
// All threads of a block run the code between these calls with equal values, and each call starts and ends with a
// barrier. That code must not write memory, and an iteration must not access what another of the same call writes.
#pragma once

#include <optional>
#include <span>

#include "codec/modes/compander.hpp"
#include "codec/quality/device/rate_search.hpp"
#include "codec/quality/error/error_rules.hpp"
#include "codec/quality/transform/taps.hpp"
#include "core/value_filter.hpp"

// Marks a function that takes an executor. Each is compiled once, since inlining them all takes minutes.
#ifdef __CUDACC__
#define INSITU_KERNEL __device__ __noinline__
#else
#define INSITU_KERNEL
#endif

namespace insitu::device {

// Reductions fold this many interleaved partial results, and then two levels of pairwise trees of kWarpSize.
constexpr int kThreadCount = 1024;
constexpr int kWarpSize = 32;
constexpr int kClassCount = 8;  // of frequencies
constexpr int kSketchSumCount = 512;
constexpr float kExempt = std::numeric_limits<float>::quiet_NaN();

using Counter = unsigned long long;  // The 64-bit type that CUDA's atomic functions accept.
// Within a tile group, indices are 32-bit, which a GPU divides much faster.
using Shape = std::array<int, 3>;

constexpr int get_size(const Shape& shape) { return shape[0] * shape[1] * shape[2]; }
constexpr int count_parts(int length, int part_length) { return (length + part_length - 1) / part_length; }
constexpr int get_offset(const Shape& shape, int i, int j, int k) { return (i * shape[1] + j) * shape[2] + k; }

// The inverse of get_offset.
constexpr Shape get_position(const Shape& shape, int offset) {
  const unsigned row = unsigned(offset) / unsigned(shape[2]);
  const int plane = row / unsigned(shape[1]);
  return {plane, int(row) - plane * shape[1], offset - int(row) * shape[2]};
}

struct Add {
  constexpr double operator()(double first, double second) const { return first + second; }
};

struct Maximum {
  constexpr double operator()(double first, double second) const { return first > second ? first : second; }
};

// Splits an array of [outer, length, inner] along its middle axis. Offsets count from Workspace::coefficients.
struct WaveletPass {
  Shape shape;
  int whole_offset;
  int low_offset;
  int high_offset;  // If it is negative, the pass only copies the array to `low_offset`.
};

struct SubbandPlan {
  int offset;
  std::array<int, 8> neighbour_offsets;
};

// A tile group's extent at one reduction.
struct CellPlan {
  Shape edges;
  Shape counts;
  float gain;
  std::array<const Taps*, 3> taps;      // null on an axis whose cells are points
  std::span<const WaveletPass> passes;  // of the forward transform
  std::span<const SubbandPlan> subbands;
  const std::uint8_t* frequency_classes;
  std::array<std::span<const std::int32_t>, kClassCount> class_samples;
  std::array<int, kClassCount> class_sizes;
};

struct TilePlan {
  Extent origin;  // in the block
  Shape extent;
  Index history_offset;
  const CellPlan* cells;  // by reduction
  std::array<std::span<const Window>, 3> windows;
};

// The last step's weight in each frequency class, in 32nds, as one byte each.
struct ClassWeights {
  static constexpr int kOne = 32;

  std::uint64_t bytes = 0x0101010101010101 * kOne;

  constexpr int get(int frequency_class) const { return bytes >> 8 * frequency_class & 0xff; }
  constexpr void set(int frequency_class, int weight) {
    bytes ^= std::uint64_t(get(frequency_class) ^ weight) << 8 * frequency_class;
  }
};

// One signed base-256 digit of consecutive multiples. Only those that are not all zeros go to the host.
struct alignas(16) DigitRecord {
  static constexpr int kLength = 12;
  static constexpr int kDigitCount = 4;

  std::uint32_t tag;  // kDigitCount * (the first multiple's index / kLength) + the digit's index
  std::array<std::uint32_t, kLength / 4> digits;  // four in each word, from its low byte up
};

// Estimates for a whole tile group, from its sampled rows.
struct SampledError {
  GradientSums gradients;
  double squared_error;
};

// The result of coding a tile group, which the next step starts from.
struct TileResult {
  int reduction;
  bool is_predicted;
  ClassWeights weights;
  int step_code;
  int effective_step_code;  // At most `step_code`. It is less if a finer step would also give only zeros.
  int max_step_offset;      // From the tolerance's code to the greatest that keeps the local error within its limit.
  bool has_failed;          // No step meets the local limit.
  TileError error;
  SampledError sampled_error;
  Span multiple_records;
  Span correction_records;
};

// What all tile groups of a field share, and change, during a step.
struct FieldProgress {
  RateSearch search;
  Counter record_count;
};

// The layout of a Bitmask, whose rows are `words_per_row` apart.
struct BitGrid {
  const std::uint64_t* words;  // null if no bit is set
  Index row_count;             // of a plane
  Index words_per_row;

  constexpr bool operator()(Index i, Index j, Index k) const {
    return words[(i * row_count + j) * words_per_row + k / 64] >> k % 64 & 1;
  }
};

// In the logarithmic mode, the levels of the values' magnitudes are coded, and the error of the values is measured.
struct LevelMap {
  Compander compander;
  ValidFilter<double> inlier_filter;  // Its limits are the values' range.
  double floor;                       // Magnitudes below it are coded as this one.
  double min_magnitude;
  Range levels;

  constexpr double get_unit() const { return std::max(-inlier_filter.low, inlier_filter.high); }
};

struct FieldInput {
  const void* values;
  bool is_double;
  Extent stride;
  Normalization normalization;
  std::optional<LevelMap> level_map;
  BitGrid mask;
  BitGrid constant_cells;
  Shape cell_scale;
  Shape cell_phase;  // The position of the block's first point in its coarse cell.
};

// One executor's scratch memory. Unless noted, an array holds `capacity` elements.
struct Workspace {
  int capacity;
  float* truth;         // NaN at masked points and in constant regions
  float* filled;        // The values with masked points filled in. It is null if `truth` serves.
  float* coefficients;  // followed by the two `scratch` arrays
  std::array<float*, 2> scratch;
  float* residuals;
  std::array<float*, 2> window_sums;  // as large as find_worst_window needs
  std::int32_t* multiples;
  std::int32_t* corrections;   // null without a pointwise bound
  std::uint8_t* decisions;     // of the trellis
  std::int32_t* group_tables;  // of the trellis: four arrays of capacity / kLaneCount
  Counter* sketch;             // kSketchSumCount, in two's complement
  Counter* record_cursor;      // one
};

struct FieldJob {
  FieldInput input;
  std::span<const TilePlan> tiles;
  const Workspace* workspaces;  // one for each executor
  OutputSettings output;
  double tolerance;  // in normalised units
  Index step;
  bool resets;
  // Both are null at the encoder's first step.
  const TileResult* previous_results;
  const float* previous_coefficients;
  TileResult* results;
  float* coefficients;
  FieldProgress* progress;
  // These are in pinned host memory.
  std::span<DigitRecord> records;
  float* sketches;  // the kSketchSumCount sums of each tile group's RowSketch

  constexpr bool is_pointwise() const { return output.correction_step > 0; }
};

}  // namespace insitu::device
