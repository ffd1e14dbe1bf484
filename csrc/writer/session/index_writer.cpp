#include "writer/session/index_writer.hpp"

#include <utility>

#include "format/container/run_directory.hpp"
#include "format/index/mapped_file.hpp"

namespace insitu {
namespace {

// With more writing ranks, every step has an entry, since one missing entry makes a reader scan all data files.
constexpr int kMaxUnindexedRankCount = 16;

// Returns the size of the page table of the variable `name`, and that table followed by its pages.
// The offsets of `packets` are from `file_offset`.
std::pair<Index, Bytes> serialize_pages(const std::string& name, const VariableContents& variable,
                                        const std::vector<Packet>& packets, Index file_offset) {
  PageTable table;
  ByteWriter pages;
  for (const Packet& packet : packets) {
    if (packet.name != name || packet.size == 0) continue;
    const std::vector<FrameLocation>& locations = variable.packet_locations.at(table.page_sizes.size());
    const Bytes page = serialize_page(locations, file_offset + packet.offset);
    table.block_counts.push_back(std::ssize(locations));
    table.page_sizes.push_back(std::ssize(page));
    pages.write_bytes(page);
  }
  ByteWriter out{table.serialize()};
  const Index table_size = std::ssize(out.bytes);
  out.write_bytes(pages.bytes);
  return {table_size, std::move(out.bytes)};
}

}  // namespace

bool IndexWriter::has_many_blocks(const StepContents& step) const {
  return parallel_rank_count_ > kMaxUnindexedRankCount || std::ranges::any_of(step.variables, [](const auto& entry) {
           return entry.second.summary.sums[StepSummary::kBlocks] > kMaxPacketBlockCount;
         });
}

void IndexWriter::add_step(StepContents step, ByteSpan root_packets) try {
  Index stored_bytes = 0;
  bool is_indexable = !has_failed_;
  for (auto& [name, variable] : step.variables) {
    stored_bytes += variable.stored_bytes;
    is_indexable &= variable.stored_bytes > 0;
    if (!variable.decomposition) continue;
    if (!decompositions_.contains(name) || decompositions_.at(name).decomposition != *variable.decomposition)
      decompositions_.insert_or_assign(name, LatestDecomposition{std::move(*variable.decomposition)});
  }
  const bool is_required = has_many_blocks(step);
  if (!is_indexable || step.variables.empty() || (!is_required && stored_bytes < kMinIndexedStepBytes)) return;
  const Index max_bytes = is_required ? INT64_MAX : stored_bytes / kMinDataBytesPerIndexByte;
  if (parallel_rank_count_) return write_step(step, root_packets, 0, max_bytes);
  // ADIOS2 may put padding between the blocks that it is given, so the offsets are taken from the file.
  const MappedFile file(directory_ / "data.0", scanned_size_);
  const Index scan_offset = std::exchange(scanned_size_, file.get_offset() + file.get_bytes().size());
  write_step(step, file.get_bytes().subspan(scan_offset - file.get_offset()), scan_offset, max_bytes);
} catch (const std::system_error&) {
  has_failed_ = true;
}

void IndexWriter::write_step(const StepContents& step, ByteSpan bytes, Index file_offset, Index max_bytes) {
  std::vector<Packet> packets = Packet::scan_file(bytes);
  std::erase_if(packets, [&](const Packet& packet) { return packet.step != step.session_step; });
  IndexedStep entry{step.session_step, step.time, parallel_rank_count_ > 0, {}, 0, {}, {}};
  if (!packets.empty()) {
    const Index first_offset = packets.front().header_offset;
    entry.packets = {file_offset + first_offset, packets.back().offset + packets.back().size - first_offset};
    entry.fingerprint = compute_fingerprint(packets.front().checksum, bytes.subspan(first_offset, entry.packets.size));
  } else if (!entry.is_parallel) {
    return;
  }
  for (const Packet& packet : packets) {
    if (!packet.attributes.empty())
      entry.attribute_offsets.push_back(packet.header_offset - packets.front().header_offset);
  }
  ByteWriter chunks;
  const auto append_chunk = [&](const Bytes& chunk) {
    const ByteRange range{block_file_size_ + std::ssize(chunks.bytes), std::ssize(chunk)};
    chunks.write_bytes(chunk);
    return range;
  };
  for (const auto& [name, variable] : step.variables) {
    const auto& [decomposition, chunk] = decompositions_.at(name);
    IndexedVariable& indexed = entry.variables.emplace_back(
        IndexedVariable{name, variable.variable_step, variable.stored_bytes,
                        chunk.size ? chunk : append_chunk(decomposition.serialize(compressor_)),
                        append_chunk(serialize_summary(variable.summary)), 0});
    if (entry.is_parallel) continue;
    const auto [table_size, pages] = serialize_pages(name, variable, packets, file_offset);
    indexed.page_table_size = table_size;
    append_chunk(pages);
  }
  const Bytes entry_bytes = entry.serialize();
  if (std::ssize(entry_bytes) + std::ssize(chunks.bytes) > max_bytes) return;

  if (!step_file_) {
    block_file_.emplace(directory_ / kBlockIndexFileName);
    step_file_.emplace(directory_ / kStepIndexFileName);
  }
  block_file_->write_at(chunks.bytes, block_file_size_);
  step_file_->write_at(entry_bytes, step_file_size_);
  block_file_size_ += std::ssize(chunks.bytes);
  step_file_size_ += std::ssize(entry_bytes);
  for (const IndexedVariable& variable : entry.variables)
    decompositions_.at(variable.name).chunk = variable.decomposition;
}

}  // namespace insitu
