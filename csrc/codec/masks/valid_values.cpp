#include "codec/masks/valid_values.hpp"

#include "codec/masks/masked_values.hpp"
#include "core/simd.hpp"
#include "format/field_coding.hpp"
#include "format/field_header.hpp"
#include "kernels/byte_shuffle.hpp"

namespace insitu {
namespace {

template <class T>
Range find_valid_range(View<const T> values, ValidFilter<T> is_valid) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  std::vector<T> lows(values.extent[2], kInfinity);
  std::vector<T> highs(values.extent[2], -kInfinity);
  run_vectorised([=, lows = lows.data(), highs = highs.data()](auto) INSITU_LAMBDA {
    for_each_index(make_box({values.extent[0], values.extent[1], 1}), [=](Index i, Index j, Index) INSITU_LAMBDA {
      const T* row = values.get_row(i, j);
      const Index length = values.extent[2];
#pragma GCC ivdep
      for (Index k = 0; k < length; ++k) {
        const T value = row[k * values.stride[2]];
        lows[k] = is_valid(value) & (value < lows[k]) ? value : lows[k];
        highs[k] = is_valid(value) & (value > highs[k]) ? value : highs[k];
      }
    });
  });
  return {std::ranges::min(lows), std::ranges::max(highs)};
}

template <class T>
ValidSummary summarize_lossless_field(View<const T> values, const MissingRule& rule) {
  const ValidFilter<T> filter = rule.get_filter<T>();
  const Range range = find_valid_range(values, filter);
  // The filter tests for only the first marker.
  const std::vector<T> markers = rule.find_markers<T>(range);
  if (std::ranges::count(markers, filter.fill_value) == std::ssize(markers)) return {range};
  ValidSummary summary;
  for_each_index(make_box(values.extent), [&](Index i, Index j, Index k) {
    if (!rule.is_missing(values(i, j, k))) summary.include_value(values(i, j, k));
  });
  return summary;
}

template <class T>
std::map<Index, ValidSummary> summarize_lossless_block(const Record& record, const MissingRule& rule) {
  const Layout& layout = record.layout;
  ByteReader in{record.get_section(SectionTag::values)};
  const std::vector<T> values = read_byte_planes<T>(in, layout.size());
  const Indices stride = get_contiguous_strides(layout.count);
  std::map<Index, ValidSummary> summaries;
  for (const Layout::FieldLocation field : layout.list_fields(stride)) {
    summaries[field.index] =
        summarize_lossless_field(layout.make_field_view(values.data() + field.offset, layout.count, stride), rule);
  }
  return summaries;
}

template <class T>
std::map<Index, ValidSummary> summarize_fields(const Record& record, const MissingRule& rule) {
  if (record.has_section(SectionTag::values)) return summarize_lossless_block<T>(record, rule);
  const Extent extent = get_block_extent(record.layout.get_axes());
  const std::vector<FieldCoding> codings = read_codings(record);
  const std::vector<FieldHeader> headers = FieldHeader::read_all(record);
  LazyReader masked_values_in = record.open_section(SectionTag::masked_values);
  ByteReader lossless_in{record.get_section_or_empty(SectionTag::lossless)};
  std::map<Index, ValidSummary> summaries;
  for (size_t index = 0; index < headers.size(); ++index) {
    ValidSummary summary{headers[index].range};
    if (headers[index].has_mask)
      summary.include_outliers<T>(MaskedValues::read_runs_only(masked_values_in, extent, sizeof(T)), rule);
    if (codings[index].mode == FieldMode::lossless) {
      const std::vector<T> values = read_byte_planes<T>(lossless_in, get_volume(extent));
      summary = summarize_lossless_field(View<const T>::make_contiguous(values.data(), extent), rule);
    }
    summaries[headers[index].field_index] = summary;
  }
  return summaries;
}

}  // namespace

std::map<Index, ValidSummary> summarize_valid_values(const Record& record, const MissingRule& rule) {
  if (!record.layout.is_reduced()) return {};
  return dispatch_float_type(record.layout.type, [&]<class T>(T) { return summarize_fields<T>(record, rule); });
}

}  // namespace insitu
