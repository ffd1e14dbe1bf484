#include "format/index/step_index.hpp"

#include "core/crc32.hpp"

namespace insitu {
namespace {

void write_range(ByteRange range, ByteWriter& out) {
  out.write_varint(range.offset);
  out.write_varint(range.size);
}

ByteRange read_range(ByteReader& in) { return {in.read_varint("index offset"), in.read_varint("index size")}; }

IndexedStep read_entry(ByteSpan bytes) {
  ByteReader in{verify_crc32(bytes)};
  IndexedStep entry{};
  entry.step = in.read_varint("session step");
  entry.time = in.read_fixed<double>();
  entry.is_parallel = in.read_varint("parallel flag", 1);
  entry.packets = read_range(in);
  entry.fingerprint = in.read_fixed<std::uint32_t>();
  entry.attribute_offsets.resize(in.read_varint("attribute packet count", in.remaining.size()));
  for (Index& offset : entry.attribute_offsets) offset = in.read_varint("attribute packet offset");
  while (!in.remaining.empty()) {
    entry.variables.push_back({in.read_string(), in.read_varint("variable step", entry.step),
                               in.read_varint("stored bytes"), read_range(in), read_range(in),
                               in.read_varint("page table size")});
  }
  return entry;
}

}  // namespace

std::uint32_t compute_fingerprint(std::uint32_t header_checksum, ByteSpan packets) {
  return header_checksum ^ compute_crc32(packets.last(std::min(packets.size(), kFingerprintedBytes)));
}

Bytes IndexedStep::serialize() const {
  ByteWriter entry;
  entry.write_varint(step);
  entry.write_fixed(time);
  entry.write_varint(is_parallel);
  write_range(packets, entry);
  entry.write_fixed(fingerprint);
  entry.write_varint(attribute_offsets.size());
  for (const Index offset : attribute_offsets) entry.write_varint(offset);
  for (const IndexedVariable& variable : variables) {
    entry.write_string(variable.name);
    entry.write_varint(variable.variable_step);
    entry.write_varint(variable.stored_bytes);
    write_range(variable.decomposition, entry);
    write_range(variable.summary, entry);
    entry.write_varint(variable.page_table_size);
  }
  append_crc32(entry);
  ByteWriter out;
  out.write_length_prefixed(entry.bytes);
  return std::move(out.bytes);
}

std::pair<std::vector<IndexedStep>, size_t> IndexedStep::read_all(ByteSpan file) {
  std::vector<IndexedStep> entries;
  size_t intact_size = 0;
  try {
    for (ByteReader in{file}; !in.remaining.empty(); intact_size = file.size() - in.remaining.size())
      entries.push_back(read_entry(in.read_length_prefixed()));
  } catch (const CorruptRecordError&) {
    // The reader finds the remaining steps in the data files.
  }
  return {std::move(entries), intact_size};
}

}  // namespace insitu
