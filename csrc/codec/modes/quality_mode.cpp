// FieldMode::quality: every point, coded by the quality codec to an RMS tolerance or a pointwise bound.
#include "codec/modes/modes.hpp"
#include "codec/quality/device/device_encoder.hpp"
#include "codec/quality/signal/field_signal.hpp"
#include "codec/sampling/measured_error.hpp"

namespace insitu {
namespace {

// The sketch takes about 1% of the payload. It takes more at the first step, which may be the run's only one.
Index choose_sum_count(size_t payload_bytes, Index step) {
  const size_t affordable = step == 0 ? payload_bytes : payload_bytes / 8;
  return std::clamp<Index>(std::bit_floor(affordable), 32, RowSketch::kMaxSumCount);
}

// Returns the root of the sum of squares of the points that constant regions restore.
double get_constant_region_norm(const FieldMetadata& metadata, const Axes& axes) {
  if (metadata.constant_regions.empty()) return 0;
  double norm = 0;
  for (const ConstantRegion& region : metadata.constant_regions) {
    if (region.value == 0) continue;
    const std::vector<float> counts = count_inliers(metadata.masked_values.mask, axes, Filter::mean);
    double point_count = 0;
    for_each_index(make_box(region.cells.extent), [&, count = counts.begin()](Index i, Index j, Index k) mutable {
      point_count += region.cells(i, j, k) * *count++;
    });
    norm = std::hypot(norm, region.value * std::sqrt(point_count));
  }
  return norm;
}

class QualityModeEncoder final : public FieldEncoderBase<QualityModeEncoder> {
 public:
  QualityModeEncoder(Effort effort, bool is_stateless) : effort_(effort), is_stateless_(is_stateless) {}

  bool uses_history() const override { return true; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters& sections) {
    const Axes& axes = input.field.axes;
    const Extent extent = get_block_extent(axes);
    BlockSketch sketch(input.step, extent);
    ByteWriter payload;
    QualityReport report = encode_payload(input, payload, sketch);
    sections[SectionTag::quality].write_length_prefixed(payload.bytes);

    report.value_norm = std::hypot(report.value_norm, get_constant_region_norm(input.metadata, axes));
    MeasuredError error = MeasuredError::from_report(input.step, input.plan.quality.value_count, report);
    sketch.store_signs(choose_sum_count(payload.bytes.size(), input.step), error);
    error.write(input.metadata.header.range.get_width(), get_volume(extent), sections[SectionTag::measured_error]);
    return error.error_rms;
  }

 private:
  // Only the codec that wrote the last step is kept, so the other starts with a reset.
  template <class T>
  QualityReport encode_payload(const FieldEncoderInput<T>& input, ByteWriter& payload, BlockSketch& sketch) {
    const Axes& axes = input.field.axes;
    const Box block{axes[0].block, axes[1].block, axes[2].block};
    // The ADIOS2 operator does not know where the grid ends, so it assumes that more blocks follow.
    const auto get_length = [&](int axis) { return axes[axis].length + (is_stateless_ && axes[axis].length > 1); };
    const Extent global_extent{get_length(0), get_length(1), get_length(2)};
    if (effort_ != Effort::best && device::has_backend(input.field.device)) {
      if (!device_codec_) device_codec_.emplace(block, global_extent);
      if (const auto report = device_codec_->encode({input.field, input.metadata}, input.plan.quality, input.step,
                                                    input.is_keyframe, payload, &sketch)) {
        codec_.reset();
        return *report;
      }
    }
    device_codec_.reset();
    if (!codec_) codec_.emplace(block, global_extent);
    std::vector<T> host_buffer;
    const FieldSignal<T> signal(input.field.get_host_view(make_box(get_extent(block)), host_buffer), input.metadata,
                                axes, input.field.device ? nullptr : input.cell_means.data());
    return codec_->encode(signal, input.metadata.header.range, input.plan.quality, input.step, input.is_keyframe,
                          payload, std::bind_front(&BlockSketch::add_row, &sketch));
  }

  Effort effort_;
  bool is_stateless_;
  std::optional<QualityEncoder> codec_;
  std::optional<device::Encoder> device_codec_;
};

}  // namespace

std::unique_ptr<FieldEncoder> make_quality_encoder(const CodecConfig& config, bool is_stateless) {
  return std::make_unique<QualityModeEncoder>(config.effort, is_stateless);
}

}  // namespace insitu
