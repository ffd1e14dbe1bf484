// FieldMode::coarse: the block's cell means, with training samples from which a generator learns to upsample them.
#include "codec/coarse/constraints.hpp"
#include "codec/coarse/downsampling_error.hpp"
#include "codec/modes/modes.hpp"
#include "codec/sampling/training_samples.hpp"
#include "codec/transform/transform_codec.hpp"
#include "kernels/byte_shuffle.hpp"
#include "kernels/inpaint.hpp"

namespace insitu {
namespace {

class CoarseEncoder final : public FieldEncoderBase<CoarseEncoder> {
 public:
  CoarseEncoder(bool is_exact, bool is_stateless) : is_exact_(is_exact), is_stateless_(is_stateless) {}

  bool uses_history() const override { return !is_exact_; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters& sections) {
    const Range range = input.metadata.header.range;
    const Bitmask& mask = input.metadata.masked_values.mask;
    const double rmse =
        rate_control_.update_rmse(estimate_downsampling_rmse(input.field, input.inlier_filter, input.step), range);
    if (input.layout.filter == Filter::trilinear)
      input.field.downsample_trilinear(mask ? &input.inlier_filter : nullptr, input.cell_means);

    const Extent extent = get_coarse_extent(input.field.axes, input.layout.filter);
    if (mask) inpaint(input.cell_means.data(), extent, T(range.get_midpoint()));
    const auto coarse_grid = View<const T>::make_contiguous(input.cell_means.data(), extent);
    if (is_exact_) {
      write_byte_planes(coarse_grid, sections[SectionTag::exact]);
    } else {
      const size_t coarse_bytes = encode_coarse_grid(input, coarse_grid, sections[SectionTag::transform]);
      encode_boundary_residuals(input, coarse_bytes, sections[SectionTag::boundary_residuals]);
    }
    write_training_samples(input.field, input.metadata, input.step, rate_control_.get_sample_step(),
                           sections[SectionTag::samples]);
    return rmse;
  }

 private:
  // Returns the number of bytes that it appended to `out`.
  template <class T>
  size_t encode_coarse_grid(const FieldEncoderInput<T>& input, View<const T> coarse_grid, ByteWriter& out) {
    if (!codec_) {
      TransformCodec::Options options = TransformCodec::kCoarseGridOptions;
      options.keeps_history = !is_stateless_;
      codec_.emplace(coarse_grid.extent, options);
    }
    const size_t initial_size = out.bytes.size();
    const double quantiser_step = rate_control_.get_coarse_step(input.field.axes, input.layout.filter);
    codec_->encode(coarse_grid, input.metadata.header.range, quantiser_step, input.is_keyframe, out);
    return out.bytes.size() - initial_size;
  }

  template <class T>
  void encode_boundary_residuals(const FieldEncoderInput<T>& input, size_t max_bytes, ByteWriter& out) const {
    const Bitmask& mask = input.metadata.masked_values.mask;
    // In 3D, the coarse grid is so cheap that boundary residuals would cost more than they gain.
    if (!mask || input.layout.filter != Filter::mean || count_downsampled_axes(input.field.axes) != 2) return;
    const Bytes payload = input.mask_coders.boundary_residual_coder.encode(
        input.field, mask, input.cell_means.data(), rate_control_.get_boundary_residual_step(), max_bytes);
    if (payload.empty()) return;
    out.write_varint(input.metadata.header.field_index);
    out.write_length_prefixed(payload);
  }

  bool is_exact_;
  bool is_stateless_;
  CoarseRateControl rate_control_;
  std::optional<TransformCodec> codec_;
};

class CoarseDecoder final : public FieldDecoder {
 public:
  void decode(SectionReaders& sections, const FieldDecoderOutput& output) override {
    const Layout& layout = output.block.layout;
    const Axes axes = layout.get_axes();
    const Extent extent = get_coarse_extent(axes, layout.filter);
    FieldMetadata& metadata = output.field.metadata;
    std::vector<double>& cell_means = output.field.cell_means;

    // Empty sections are omitted, and a block outside the trilinear filter's support has no coarse values.
    const bool is_exact = sections.record.has_section(SectionTag::exact) ||
                          (get_volume(extent) == 0 && !sections.record.has_section(SectionTag::transform));
    if (is_exact) {
      dispatch_float_type(layout.type, [&]<class T>(T) {
        const std::vector<T> stored = read_byte_planes<T>(sections.get_reader(SectionTag::exact), get_volume(extent));
        cell_means.assign(stored.begin(), stored.end());
      });
    } else {
      ByteReader& in = sections.get_reader(SectionTag::transform);
      if (!codec_) codec_.emplace(extent, TransformCodec::kCoarseGridOptions, in);
      cell_means.resize(output.is_materialized() ? get_volume(extent) : 0);
      codec_->decode(in, metadata.header.range, View<double>::make_contiguous(cell_means.data(), extent));
    }
    const bool conserve_sum = !is_exact && layout.filter == Filter::mean;
    if (output.is_materialized()) constrain_cell_means(metadata, axes, layout.filter, conserve_sum, cell_means);

    if (const auto payload = sections.find_boundary_residuals(metadata.header.field_index)) {
      metadata.boundary_residuals =
          output.mask_coders.boundary_residual_coder.decode(*payload, metadata.masked_values.mask, axes);
    }
  }

 private:
  std::optional<TransformCodec> codec_;
};

}  // namespace

std::unique_ptr<FieldEncoder> make_coarse_encoder(const CodecConfig& config, bool is_stateless) {
  return std::make_unique<CoarseEncoder>(config.exact, is_stateless);
}

std::unique_ptr<FieldDecoder> make_coarse_decoder() { return std::make_unique<CoarseDecoder>(); }

}  // namespace insitu
