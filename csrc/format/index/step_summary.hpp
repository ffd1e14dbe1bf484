// Statistics of one variable's records at one step, which a reader would otherwise gather from every block.
// Each one is a maximum, a sum or a Euclidean norm over the blocks, so ranks combine them with reductions.
// See docs/format.md.
#pragma once

#include <array>
#include <cmath>
#include <map>

#include "core/layout.hpp"

namespace insitu {

// The statistics of some blocks. Those of no block are -infinity, 0 and 0.
struct Statistics {
  std::vector<double> maxima;
  Indices sums;
  std::vector<double> norms;

  Statistics(size_t maximum_count, size_t sum_count, size_t norm_count)
      : maxima(maximum_count, -INFINITY), sums(sum_count), norms(norm_count) {}

  // Includes the blocks of `other`, whose vectors have the same sizes.
  void merge(const Statistics& other);
  // A range is two maxima from `index`: its negated minimum, and its maximum.
  Range get_range(size_t index) const { return {-maxima[index], maxima[index + 1]}; }
  void include_range(size_t index, Range range);

  void write(ByteWriter& out) const;
  void read(ByteReader& in);
};

// Returns the norm of `count` values whose root mean square is `rms`. It is scaled, so that it cannot overflow.
inline double convert_rms_to_norm(double rms, Index count) {
  return rms * std::sqrt(double(count) / Layout::kMaxValues);
}
inline double convert_norm_to_rms(double norm, Index count) { return count ? norm / convert_rms_to_norm(1, count) : 0; }

struct FieldStepSummary : Statistics {
  enum Maximum {
    kValidRange = 0,
    kVaryingRange = 2,    // Of the inliers of the blocks that are not constant.
    kGeneratorRange = 4,  // The same, with the constant blocks that are not far from it.
    kErrorBound = 6,      // Infinite if a block has none.
    kNegatedPsnr,
    kFixedValueRange,
    kRelativeBound,
    kMaximumCount
  };
  enum Sum { kMeasuredPoints, kSumCount };
  // Over the measured points, in the order of MeasuredError in insitu_sr/storage/measured_error.py.
  enum Norm { kError, kValue, kGradientError, kGradient, kDenoisableError, kSketchedError, kNormCount };

  std::vector<double> constants;  // The values of the constant blocks that kGeneratorRange does not yet account for.

  FieldStepSummary() : Statistics(kMaximumCount, kSumCount, kNormCount) {}
};

struct StepSummary : Statistics {
  enum Maximum { kFramesSinceKeyframe, kErrorBound, kMaximumCount };
  enum Sum {
    kBlocks,
    kCoarseBlocks,
    kLosslessBlocks,
    kMaskedBlocks,
    kDenoisableBlocks,
    kReportingBlocks,   // They have a measured error, or an error sketch under a PSNR target.
    kUnmeasuredBlocks,  // They have a field whose error or values' RMS is known only after decoding.
    kChecksums,
    kFirstSectionSize,  // One for each of kSectionGroupNames.
    kSumCount = kFirstSectionSize + 8
  };
  enum Norm { kDownsamplingError, kNormCount };
  static constexpr std::array kSectionGroupNames{"coarse", "exact",   "samples", "audit",
                                                 "masks",  "bounded", "detail",  "lossless"};

  std::map<Index, FieldStepSummary> fields;  // By field index. A variable that is not downsampled has none.

  StepSummary() : Statistics(kMaximumCount, kSumCount, kNormCount) {}

  // Includes the blocks of `other`.
  void merge(const StepSummary& other);
  // Sets each field's generator range. Its varying range must cover all blocks of the step.
  void resolve_generator_ranges();

  void write(ByteWriter& out) const;
  static StepSummary read(ByteReader& in);
};

}  // namespace insitu
