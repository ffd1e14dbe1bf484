// FieldMode::logarithmic: exact zeros and signs, and the levels of the magnitudes within a bound. See docs/format.md.
#include "codec/modes/compander.hpp"
#include "codec/modes/modes.hpp"
#include "codec/predictive/predictive_codec.hpp"
#include "codec/quality/device/device_encoder.hpp"
#include "codec/quality/lanes.hpp"
#include "codec/quality/signal/field_signal.hpp"
#include "codec/reading/record_fields.hpp"
#include "codec/sampling/direct_error.hpp"
#include "core/parallel.hpp"
#include "kernels/cuda/field_source.hpp"

namespace insitu {
namespace {

constexpr ScalarType kLevelType{'f', sizeof(double)};
constexpr double kLevelRoundingError = 0x1p-40;

// Decodes all levels of one field, step after step, so that the encoder can measure the error of the values.
class LevelDecoder {
 public:
  // Reads the levels that `header` declares from `in` into `levels`.
  void decode(const LevelHeader& header, LazyReader in, View<double> levels) {
    if (header.codec != LevelCodec::quality) tile_decoders_.clear();
    if (header.codec != LevelCodec::predictive) predictive_ = {};
    if (header.codec == LevelCodec::none) return;
    const LazyReader payload = in.split_length_prefixed();
    if (header.codec == LevelCodec::predictive) {
      ByteReader predictive_in{payload.load()};
      return predictive_.decode(predictive_in, header.levels, levels);
    }
    const TileGrid grid(levels.extent);
    const TileTable table(payload, grid.get_count(), header.levels);
    for (Index group = tile_decoders_.size(); group < grid.get_count(); ++group)
      tile_decoders_.emplace_back(get_extent(grid.get_box(group)));
    run_parallel(grid.get_count(), [&](Index group) {
      QualityTile tile{};
      tile_decoders_[group].decode(table, group, &tile);
      const View<double> target = levels.get_subview(grid.get_box(group));
      tile.write_values(make_box(target.extent), target);
    });
  }

 private:
  std::vector<QualityTileDecoder> tile_decoders_;
  PredictiveCodec predictive_;
};

class LogarithmicEncoder final : public FieldEncoderBase<LogarithmicEncoder> {
 public:
  explicit LogarithmicEncoder(Effort effort) : effort_(effort) {}

  bool uses_history() const override { return true; }

  template <class T>
  double encode_field(const FieldEncoderInput<T>& input, SectionWriters& sections) {
    const Extent extent = input.field.view.extent;
    LevelHeader header = find_zeros_and_signs(input.field, input.inlier_filter);
    const RelativeTarget& target = input.plan.relative;
    // Rounding to a subnormal number can double an error.
    const bool has_subnormals = header.min_magnitude < std::numeric_limits<T>::min() && target.floor == 0;
    const double bound = std::log2(1 + target.fraction / (has_subnormals ? 2 : 1)) - kLevelRoundingError;
    if (target.max_error) {
      const double knee = *target.max_error / (bound * std::numbers::ln2);
      header.knee_code = std::floor(Compander::kKneeCodesPerOctave * std::log2(knee));
    }

    const Range range = input.metadata.header.range;
    const Compander compander(header.knee_code);
    header.levels = {compander.get_level(std::max(header.min_magnitude, target.floor)),
                     compander.get_level(std::max({-range.low, range.high, target.floor}))};
    const bool tries_device = effort_ != Effort::best && device::has_backend(input.field.device);
    const QualityTarget quality{bound, true, kLevelRoundingError, get_volume(extent), false};
    if (header.levels.get_width() > bound) {
      header.levels = {std::nextafter(float(header.levels.low), -INFINITY),
                       std::nextafter(float(header.levels.high), INFINITY)};
      const bool uses_quality =
          (tries_device || !input.plan.quality.prefers_speed) && QualityEncoder::can_encode(header.levels, quality);
      header.codec = uses_quality ? LevelCodec::quality : LevelCodec::predictive;
    }
    ByteWriter& out = sections[SectionTag::logarithmic];
    if (input.is_keyframe) header_coder_ = {};
    header_coder_.write(header, input.layout.type, out);
    if (tries_device && header.codec == LevelCodec::quality) {
      if (const auto rmse = encode_on_device(input, header, quality, sections)) return *rmse;
    }
    device_.reset();
    std::vector<T> host_buffer;
    const View<const T> values = input.field.get_host_view(make_box(extent), host_buffer);
    std::vector<double> levels = compute_levels(input, values, header);
    const size_t payload_offset = out.bytes.size();
    encode_levels(input, header, View<const double>::make_contiguous(levels.data(), extent), quality, out);

    // The codecs measure the error of the levels, so the error of the values needs a decoder.
    const auto decoded = View<double>::make_contiguous(levels.data(), extent);
    decoder_.decode(header, LazyReader(ByteSpan(out.bytes).subspan(payload_offset)), decoded);
    expand_levels<T>(header, decoded, make_box(extent), input.metadata.header.range, decoded);
    fill_constant_regions(input.metadata.constant_regions, input.field.axes, decoded, make_box(extent));
    return write_direct_error(input, values, View<const double>(decoded), sections);
  }

 private:
  template <class T>
  static LevelHeader find_zeros_and_signs(const FieldSource<T>& field, ValidFilter<T> is_inlier) {
    if (field.device) {
      SignScan scan = scan_signs_on_device(field.view, is_inlier, *field.device);
      return {LevelCodec::none, {}, scan.min_magnitude, {}, std::move(scan.zeros), std::move(scan.signs)};
    }
    const View<const T> values = field.view;
    using Pattern = BitPattern<T>;
    constexpr int kChunkBits = 32;
    constexpr int kSignShift = 8 * sizeof(T) - 1;
    constexpr Pattern kInfinity = std::bit_cast<Pattern>(std::numeric_limits<T>::infinity());
    const Extent extent = values.extent;
    Bitmask zeros(extent);
    Bitmask signs(extent);
    Pattern min_magnitude = kInfinity;  // Magnitudes have the order of their bit patterns.
    run_vectorised([&](auto) INSITU_LAMBDA {
      const Box chunks = make_box({extent[0], extent[1], ceil_div(extent[2], kChunkBits)});
      for_each_index(chunks, [&](Index i, Index j, Index chunk) INSITU_LAMBDA {
        const Index begin = chunk * kChunkBits;
        const int length = std::min<Index>(kChunkBits, extent[2] - begin);
        const T* chunk_values = &values(i, j, begin);
        Pattern zero_bits = 0;
        Pattern sign_bits = 0;
        Pattern least = min_magnitude;
        for (int bit = 0; bit < length; ++bit) {
          const T value = chunk_values[bit * values.stride[2]];
          const Pattern pattern = std::bit_cast<Pattern>(value) & -Pattern(is_inlier(value));
          const Pattern magnitude = pattern << 1 >> 1;
          zero_bits |= Pattern(is_inlier(value) & (magnitude == 0)) << bit;
          sign_bits |= pattern >> kSignShift << bit;
          least = std::min(least, magnitude | kInfinity * (magnitude == 0));
        }
        min_magnitude = least;
        const Index word = zeros.get_row_offset(i, j) + begin / Bitmask::kWordBits;
        zeros.words[word] |= std::uint64_t(zero_bits) << begin % Bitmask::kWordBits;
        signs.words[word] |= std::uint64_t(sign_bits) << begin % Bitmask::kWordBits;
      });
    });
    LevelHeader header;
    header.min_magnitude = std::bit_cast<T>(min_magnitude);
    if (std::ranges::any_of(zeros.words, std::identity{})) header.zeros = std::move(zeros);
    if (std::ranges::any_of(signs.words, std::identity{})) header.signs = std::move(signs);
    return header;
  }

  // Returns the levels in C order, with NaN at zeros and masked points.
  template <class T>
  static std::vector<double> compute_levels(const FieldEncoderInput<T>& input, View<const T> values,
                                            const LevelHeader& header) {
    const Compander compander(header.knee_code);
    const auto get_level = [compander, floor = input.plan.relative.floor](double value) INSITU_LAMBDA {
      const double magnitude = std::abs(value);
      return compander.get_level(magnitude > floor ? magnitude : floor);
    };
    const Extent extent = values.extent;
    std::vector<double> levels(get_volume(extent));
    const auto output = View<double>::make_contiguous(levels.data(), extent);
    run_parallel(extent[0], [&](Index i) {
      for (Index j = 0; j < extent[1]; ++j) {
        map_elements(extent[2], [get_level, is_inlier = input.inlier_filter, source = values.get_row(i, j),
                                 stride = values.stride[2], target = output.get_row(i, j)](Index k) INSITU_LAMBDA {
          const T value = source[k * stride];
          const double level = get_level(value);
          target[k] = is_inlier(value) & (value != 0) ? level : NAN;
        });
      }
    });
    return levels;
  }

  // Returns the metadata of the levels of a field with the metadata `values`, in which zeros are masked too.
  static FieldMetadata make_level_metadata(const FieldMetadata& values, const LevelHeader& header) {
    FieldMetadata metadata{{.range = header.levels}};
    if (header.codec != LevelCodec::quality) return metadata;
    metadata.constant_regions = values.constant_regions;
    Bitmask& mask = metadata.masked_values.mask;
    mask = header.zeros ? header.zeros : values.masked_values.mask;
    for (size_t index = 0; const std::uint64_t word : values.masked_values.mask.words) mask.words[index++] |= word;
    return metadata;
  }

  // Appends the levels and the measured error, and returns the RMS error, unless the host must do that instead.
  template <class T>
  std::optional<double> encode_on_device(const FieldEncoderInput<T>& input, const LevelHeader& header,
                                         const QualityTarget& target, SectionWriters& sections) {
    const Extent extent = input.field.view.extent;
    const FieldMetadata metadata = make_level_metadata(input.metadata, header);
    const ValidFilter<T> filter = input.inlier_filter;
    device::EncoderInput levels(input.field, metadata);
    levels.level_map = {Compander(header.knee_code),
                        {filter.low, filter.high, filter.fill_value},
                        input.plan.relative.floor,
                        header.min_magnitude,
                        header.levels};
    if (!device_) device_.emplace(make_box(extent), extent);
    ByteWriter payload;
    const auto report = device_->encode(levels, target, input.step, input.is_keyframe, payload, nullptr);
    if (!report) return std::nullopt;
    quality_.reset();
    predictive_ = {};
    decoder_ = {};
    sections[SectionTag::logarithmic].write_length_prefixed(payload.bytes);
    return write_unsketched_error(input, *report, sections);
  }

  template <class T>
  void encode_levels(const FieldEncoderInput<T>& input, const LevelHeader& header, View<const double> levels,
                     const QualityTarget& target, ByteWriter& out) {
    if (header.codec != LevelCodec::quality) quality_.reset();
    if (header.codec != LevelCodec::predictive) predictive_ = {};
    const Axes& axes = input.field.axes;
    const FieldMetadata metadata = make_level_metadata(input.metadata, header);
    if (header.codec == LevelCodec::none) return;
    ByteWriter payload;
    if (header.codec == LevelCodec::predictive) {
      const Quantiser quantiser = Quantiser::find_for_bound(target.tolerance, header.levels, kLevelType).value();
      predictive_.encode(*make_cpu_field_source(levels, axes), metadata.header, quantiser, input.is_keyframe, payload);
      return out.write_length_prefixed(payload.bytes);
    }
    if (!quality_) quality_.emplace(make_box(levels.extent), levels.extent);
    quality_->encode(FieldSignal<double>(levels, metadata, axes), header.levels, target, input.step, input.is_keyframe,
                     payload);
    out.write_length_prefixed(payload.bytes);
  }

  Effort effort_;
  LevelHeaderCoder header_coder_;
  std::optional<QualityEncoder> quality_;
  std::optional<device::Encoder> device_;
  PredictiveCodec predictive_;
  LevelDecoder decoder_;
};

// Decodes levels in the predictive codec. All else is in the tile groups.
class LogarithmicDecoder final : public FieldDecoder {
 public:
  void decode(SectionReaders&, const FieldDecoderOutput& output) override {
    const Extent extent = get_block_extent(output.block.layout.get_axes());
    const StoredLevels& stored = *output.stored.levels;
    ByteReader in{stored.payload.load()};
    PredictiveCodec::check_section_size(in, extent);
    View<double> levels{nullptr, extent, {}};
    if (output.is_materialized()) levels = output.block.allocate_field_values<double>(output.stored.header.field_index);
    codec_.decode(in, stored.header.levels, levels);
  }

 private:
  PredictiveCodec codec_;
};

}  // namespace

std::unique_ptr<FieldEncoder> make_logarithmic_encoder(const CodecConfig& config, bool) {
  return std::make_unique<LogarithmicEncoder>(config.effort);
}

std::unique_ptr<FieldDecoder> make_logarithmic_decoder() { return std::make_unique<LogarithmicDecoder>(); }

}  // namespace insitu
