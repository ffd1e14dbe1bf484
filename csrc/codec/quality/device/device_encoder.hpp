// Encodes one field of a block in GPU memory, step after step, in the quality codec's fast profile.
#pragma once

#include <atomic>

#include "codec/masks/field_metadata.hpp"
#include "codec/quality/device/field_tables.hpp"
#include "codec/quality/quality_encoder.hpp"
#include "codec/sampling/measured_error.hpp"

namespace insitu::device {

// Totals over the process, which tests and benchmarks read.
struct Counters {
  std::atomic<Index> field_count;     // that the device has encoded
  std::atomic<Index> round_count;     // that those took
  std::atomic<Index> fallback_count;  // of the fields that it has left to the host
};
Counters& get_counters();

struct EncoderInput {
  template <class T>
  EncoderInput(const FieldSource<T>& field, const FieldMetadata& metadata)
      : device(field.device),
        values(field.view.data),
        is_double(sizeof(T) == sizeof(double)),
        stride(field.view.stride),
        axes(field.axes),
        metadata(metadata) {}

  std::optional<Device> device;  // for which has_backend holds
  const void* values;
  bool is_double;
  Extent stride;
  Axes axes;
  const FieldMetadata& metadata;  // With a `level_map`, it describes the levels.
  std::optional<LevelMap> level_map;
};

// A copy continues independently. It shares the history on the device, which no step overwrites.
class Encoder {
 public:
  // `block` is the field's box in a global grid of `global_extent`.
  Encoder(const Box& block, const Extent& global_extent) : block_(block), global_extent_(global_extent) {}

  // Works like QualityEncoder::encode, with one synchronisation, and fills `sketch` unless it is null. If the device
  // lacks the memory or misses the target, it writes and returns nothing, and the encoder must be discarded.
  std::optional<QualityReport> encode(const EncoderInput& input, const QualityTarget& target, Index step,
                                      bool is_keyframe, ByteWriter& output, BlockSketch* sketch);

 private:
  // What a step leaves in pinned memory.
  struct Download {
    DeviceBuffer buffer;
    FieldProgress* progress;
    std::span<TileResult> results;
    float* sketches;
    std::span<DigitRecord> records;
  };

  // What it leaves on the device.
  struct History {
    DeviceBuffer results;
    DeviceBuffer coefficients;
  };

  struct SearchStart {
    int step_offset;  // from the tolerance's step code
    float slope;
  };

  std::optional<QualityReport> encode_on_backend(const EncoderInput& input, const QualityTarget& target, Index step,
                                                 bool is_keyframe, ByteWriter& output, BlockSketch* sketch);
  RateSearch start_search(const FieldJob& job, Index value_count) const;
  Download allocate_download(Backend& backend) const;
  Download run_kernels(Backend& backend, const EncoderInput& input, FieldJob job, const RateSearch& search,
                       History& history) const;
  Bytes write_tile(size_t tile, const FieldJob& job, const Download& download);

  Box block_;
  Extent global_extent_;
  int device_index_ = -1;
  std::vector<TileGeometry> geometries_;
  std::shared_ptr<const FieldTables> tables_;
  History history_;
  Normalization normalization_;
  std::vector<FastTileWriter> tile_writers_;
  Index record_capacity_ = 0;
  std::array<std::optional<SearchStart>, 2> search_starts_;  // of predicted steps, and of those that reset
};

}  // namespace insitu::device
