#include "codec/masks/tiled_mask.hpp"

#include <utility>

#include "core/parallel.hpp"

namespace insitu {
namespace {

constexpr int kWordBits = Bitmask::kWordBits;

Bitmask crop_mask(const Bitmask& mask, const Box& box) {
  Bitmask cropped(get_extent(box));
  const int shift = box[2].begin % kWordBits;
  std::uint64_t* next = cropped.words.data();
  for_each_index({box[0], box[1], Span{0, cropped.words_per_row}}, [&](Index i, Index j, Index word_index) {
    const Index column = box[2].begin + word_index * kWordBits;
    const int bit_count = std::min<Index>(box[2].end - column, kWordBits);
    const std::uint64_t* source = &mask.words[mask.get_row_offset(i, j) + column / kWordBits];
    const std::uint64_t high_bits = shift + bit_count > kWordBits ? source[1] << (kWordBits - shift) : 0;
    *next++ = (source[0] >> shift | high_bits) & ~0ull >> (kWordBits - bit_count);
  });
  return cropped;
}

// Returns the runs of `values` when they are visited one tile group of `grid` at a time. For each tile group but the
// first in which a later run starts, it appends the increases of its index and of its offset to `offsets`.
MaskedRuns reorder_runs(const MaskedValues& values, const TileGrid& grid, ByteWriter& offsets) {
  MaskedRuns runs;
  Index last_group = 0;
  Index last_offset = 0;
  for (Index group = 0; group < grid.get_count(); ++group) {
    const Index offset = runs.empty() ? 0 : runs.back().end;
    const size_t earlier_run_count = std::max<size_t>(runs.size(), 1);
    values.for_each_span(grid.get_box(group), [&](Index, Index, Span columns, std::uint64_t pattern) {
      if (runs.empty() || runs.back().pattern != pattern) runs.push_back({runs.empty() ? 0 : runs.back().end, pattern});
      runs.back().end += columns.size();
    });
    if (group == 0 || runs.size() <= earlier_run_count) continue;
    offsets.write_varint(group - std::exchange(last_group, group));
    offsets.write_varint(offset - std::exchange(last_offset, offset));
  }
  return runs;
}

}  // namespace

void TiledMaskEncoder::encode(const Bitmask& mask, ByteWriter& out) {
  const TileGrid grid(mask.extent);
  coders_.resize(grid.get_count());
  std::vector<std::optional<Bytes>> streams(grid.get_count());
  run_parallel(grid.get_count(), [&](Index group) {
    const Bitmask cropped = crop_mask(mask, grid.get_box(group));
    std::optional<BitmaskCoder>& coder = coders_[group];
    if (coder ? cropped.words == coder->get_latest().words : std::ranges::max(cropped.words) == 0) return;
    if (!coder) coder.emplace();
    streams[group] = coder->encode_stream(cropped);
  });
  std::vector<Index> changed_groups;
  for (Index group = 0; group < grid.get_count(); ++group) {
    if (streams[group]) changed_groups.push_back(group);
  }
  ByteWriter contents;
  for (Index next_group = 0; const Index group : changed_groups) {
    const bool is_last = group == changed_groups.back();
    contents.write_varint(2 * (group - std::exchange(next_group, group + 1)) + is_last);
    if (!is_last) contents.write_varint(streams[group]->size());
  }
  for (const Index group : changed_groups) contents.write_bytes(*streams[group]);
  out.write_length_prefixed(contents.bytes);
}

void TiledMaskEncoder::encode_masked_values(const Bitmask& mask, const MaskedRuns& runs, int value_size,
                                            ByteWriter& out) {
  ByteWriter contents;
  encode(mask, contents);
  const TileGrid grid(mask.extent);
  const bool needs_reordering = runs.size() > 1 && grid.get_count() > 1;
  const MaskedRuns reordered = needs_reordering ? reorder_runs({mask, runs}, grid, contents) : MaskedRuns{};
  out.write_length_prefixed(contents.bytes);
  write_masked_runs(needs_reordering ? reordered : runs, value_size, out);
}

TiledMask TiledMask::read(LazyReader& in, Index group_count) {
  LazyReader contents = in.split_length_prefixed();
  TiledMask mask;
  if (contents.get_size() == 0) return mask;
  std::vector<std::pair<Index, Index>> sizes;
  Index group = 0;
  for (;; ++group) {
    const Index code = contents.read_varint("mask tile group code", 2 * (group_count - group) - 1);
    group += code / 2;
    if (code % 2) break;
    sizes.emplace_back(group, contents.read_varint("mask stream size"));
  }
  for (const auto& [earlier_group, size] : sizes) mask.streams[earlier_group] = contents.split(size);
  mask.streams[group] = contents;
  return mask;
}

TiledMaskedValues::TiledMaskedValues(LazyReader& in, const Extent& extent, int value_size) {
  const Index group_count = TileGrid(extent).get_count();
  LazyReader contents = in.split_length_prefixed();
  mask = TiledMask::read(contents, group_count);
  runs_ = read_masked_runs(in, get_volume(extent), value_size);
  if (runs_.empty()) throw CorruptRecordError("a masked field has no masked runs");
  Index group = 0;
  Index offset = 0;
  while (contents.get_size() > 0) {
    group += contents.read_varint("masked run tile group", group_count - 1 - group);
    offset += contents.read_varint("masked run offset", runs_.back().end - offset);
    group_offsets_[group] = offset;
  }
}

MaskedValues TiledMaskedValues::select_group(Index group, const Bitmask& group_mask) const {
  const Index masked_count = count_set_bits(group_mask);
  if (masked_count == 0) return {};
  const auto entry = group_offsets_.lower_bound(group);
  if (entry == group_offsets_.end()) return {group_mask, {{masked_count, runs_.back().pattern}}};
  // Without an entry, all values are those of the run that reaches the next entry.
  const Index offset = entry->first == group ? entry->second : entry->second - masked_count;
  MaskedRuns runs;
  for (auto run = std::ranges::upper_bound(runs_, offset, {}, &MaskedRun::end); run != runs_.end(); ++run) {
    runs.push_back({std::min(run->end - offset, masked_count), run->pattern});
    if (runs.back().end == masked_count) break;
  }
  return {group_mask, std::move(runs)};
}

const Bitmask& TileMaskDecoder::decode(const TiledMask* mask, Index group, const Extent& extent) {
  static const Bitmask kEmptyMask;
  if (!mask) {
    coder_.reset();
  } else if (const auto stream = mask->streams.find(group); stream != mask->streams.end()) {
    if (!coder_) coder_ = std::make_unique<BitmaskCoder>();
    coder_->decode_stream(stream->second.load(), extent);
  }
  return coder_ ? coder_->get_latest() : kEmptyMask;
}

size_t TileMaskDecoder::get_byte_count() const {
  return coder_ ? sizeof(BitmaskCoder) + get_mask_byte_count(coder_->get_latest()) : 0;
}

}  // namespace insitu
