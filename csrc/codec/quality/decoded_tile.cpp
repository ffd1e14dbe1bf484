#include "codec/quality/decoded_tile.hpp"

#include "codec/quality/signal/field_signal.hpp"
#include "codec/quality/transform/upsampler.hpp"

namespace insitu {

template <class T>
void write_tile(const DecodedTile& tile, Normalization normalization, Range range, const Box& box, View<T> out) {
  constexpr Index kStripSize = 2048;
  const OutputMap map = tile.output.map;
  thread_local Floats buffer;
  if (tile.means.empty()) {
    float* row = reserve_padded(buffer, box[2].size());
    std::fill_n(row, box[2].size(), map.clip(0));
    return denormalize({row, out.extent, {0, 0, 1}}, normalization, range, out);
  }
  const Upsampler upsampler(tile.extent, tile.cell_edges, tile.means.data(), box);
  const Index pitch = upsampler.columns.size();
  const Index skipped_count = box[2].begin - upsampler.columns.begin;
  const Index strip_rows = std::clamp<Index>(kStripSize / pitch, 1, box[1].size());
  float* strip = reserve_padded(buffer, strip_rows * pitch);
  for (Index plane = box[0].begin; plane < box[0].end; ++plane) {
    for (Index first_row = box[1].begin; first_row < box[1].end; first_row += strip_rows) {
      const Span rows{first_row, std::min(first_row + strip_rows, box[1].end)};
      const float* source = upsampler.get_rows(plane, rows, strip) + skipped_count;
      float* values = strip + skipped_count;
      map_elements((rows.size() - 1) * pitch + box[2].size(),
                   [=](Index i) INSITU_LAMBDA { values[i] = map.apply(source[i]); });
      for (Index row = rows.begin; row < rows.end && !tile.corrections.empty(); ++row) {
        map_elements(box[2].size(),
                     [=, step = tile.output.correction_step, target = values + (row - rows.begin) * pitch,
                      multiples = &tile.corrections[(plane * tile.extent[1] + row) * tile.extent[2] + box[2].begin]](
                         Index k) INSITU_LAMBDA { target[k] = map.clip(target[k] + float(multiples[k]) * step); });
      }
      const Extent extent{1, rows.size(), box[2].size()};
      denormalize({values, extent, {0, pitch, 1}}, normalization, range,
                  View<T>{out.get_row(plane - box[0].begin, rows.begin - box[1].begin), extent, out.stride});
    }
  }
}

template void write_tile(const DecodedTile&, Normalization, Range, const Box&, View<float>);
template void write_tile(const DecodedTile&, Normalization, Range, const Box&, View<double>);

}  // namespace insitu
