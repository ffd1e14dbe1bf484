#include "format/container/packet.hpp"

#include <cfloat>
#include <cmath>
#include <optional>

#include "core/crc32.hpp"

namespace insitu {
namespace {

constexpr std::uint8_t kMagicByte = 0x89;  // The first byte of a packet. The rest of the magic number gives the format.
constexpr std::uint8_t kFormat1Magic[] = {kMagicByte, 'S', 'R', '1'};
constexpr std::uint8_t kMagic[] = {kMagicByte, 0xB2};
constexpr std::int64_t kMaxSteps = 1 << 24;
constexpr std::int64_t kMaxNameSize = 1 << 12;
constexpr std::int64_t kMaxAttributesSize = 1 << 24;
constexpr std::int64_t kMaxVarintTime = 1 << 28;  // A larger varint is longer than a float32.

// The flags byte holds a TimeEncoding in its low bits, and these flags above them.
enum class TimeEncoding : std::uint8_t { step, varint, float32, float64 };
constexpr int kTimeEncodingMask = 3;
constexpr int kHasVariableStep = 4;   // Otherwise it equals the session step.
constexpr int kHasVariableCount = 8;  // Otherwise it is 1.
constexpr int kHasAttributes = 16;
constexpr int kIsSingleRecord = 32;
constexpr int kMaxFlags = 2 * kIsSingleRecord - 1;
constexpr int kFormat1Flags = int(TimeEncoding::float64) | kHasVariableStep | kHasVariableCount | kHasAttributes;

// Returns the shortest encoding that preserves `time` bit for bit.
TimeEncoding choose_time_encoding(double time, std::int64_t step) {
  if (!std::signbit(time) && time < kMaxVarintTime && time == std::floor(time))
    return time == step ? TimeEncoding::step : TimeEncoding::varint;
  return std::abs(time) <= FLT_MAX && float(time) == time ? TimeEncoding::float32 : TimeEncoding::float64;
}

void write_time(double time, TimeEncoding encoding, ByteWriter& out) {
  if (encoding == TimeEncoding::varint) out.write_varint(time);
  if (encoding == TimeEncoding::float32) out.write_fixed<float>(time);
  if (encoding == TimeEncoding::float64) out.write_fixed(time);
}

double read_time(ByteReader& in, TimeEncoding encoding, std::int64_t step) {
  if (encoding == TimeEncoding::step) return step;
  if (encoding == TimeEncoding::varint) return in.read_varint("time");
  return encoding == TimeEncoding::float32 ? in.read_fixed<float>() : in.read_fixed<double>();
}

// Consumes `magic`, if `in` starts with it.
bool consume_magic(ByteReader& in, ByteSpan magic) {
  if (in.remaining.size() < magic.size() || !std::ranges::equal(in.remaining.first(magic.size()), magic)) return false;
  in.read_bytes(magic.size());
  return true;
}

// Returns the packet at `offset` of `file`, or nullopt if no intact header starts there.
std::optional<Packet> read_header(ByteSpan file, size_t offset) try {
  ByteReader in{file.subspan(offset)};
  const bool is_format_1 = consume_magic(in, kFormat1Magic);
  if (!is_format_1 && !consume_magic(in, kMagic)) return std::nullopt;
  const int flags = is_format_1 ? kFormat1Flags : in.read_varint("packet flags", kMaxFlags);
  Packet packet{};
  packet.is_single_record = flags & kIsSingleRecord;
  packet.step = in.read_varint("session step", kMaxSteps - 1);
  packet.variable_step = flags & kHasVariableStep ? in.read_varint("variable step", kMaxSteps - 1) : packet.step;
  packet.variable_count = flags & kHasVariableCount ? in.read_varint("variable count") : 1;
  packet.time = read_time(in, TimeEncoding(flags & kTimeEncodingMask), packet.step);
  const ByteSpan name = in.read_bytes(in.read_varint("name size", kMaxNameSize));
  const ByteSpan attributes =
      in.read_bytes(flags & kHasAttributes ? in.read_varint("attributes size", kMaxAttributesSize) : 0);
  const std::int64_t declared_size = in.read_varint("packet size");
  const ByteSpan header = file.subspan(offset, file.size() - offset - in.remaining.size());
  packet.checksum = in.read_fixed<std::uint32_t>();
  if (packet.checksum != compute_crc32(header)) return std::nullopt;
  if (packet.variable_step > packet.step || !std::isfinite(packet.time)) return std::nullopt;
  packet.name.assign(name.begin(), name.end());
  packet.attributes.assign(attributes.begin(), attributes.end());
  packet.header_offset = offset;
  packet.offset = file.size() - in.remaining.size();
  packet.size = std::min<std::int64_t>(declared_size, in.remaining.size());  // The file may be truncated.
  return packet;
} catch (const CorruptRecordError&) {
  return std::nullopt;
}

}  // namespace

Bytes Packet::serialize_header() const {
  if (step >= kMaxSteps) throw_invalid_argument("a session is limited to 2^24 steps: continue with mode='a'");
  if (std::ssize(name) > kMaxNameSize) {
    throw_invalid_argument(concat("a name of ", name.size(), " bytes is past the limit of 4,096 bytes"));
  }
  if (std::ssize(attributes) > kMaxAttributesSize) {
    throw_invalid_argument(concat("attributes of ", attributes.size(), " bytes are past the limit of 16 MiB"));
  }
  const TimeEncoding time_encoding = choose_time_encoding(time, step);
  int flags = int(time_encoding);
  if (variable_step != step) flags |= kHasVariableStep;
  if (variable_count != 1) flags |= kHasVariableCount;
  if (!attributes.empty()) flags |= kHasAttributes;
  if (is_single_record) flags |= kIsSingleRecord;
  ByteWriter out;
  out.write_bytes(kMagic);
  out.write_varint(flags);
  out.write_varint(step);
  if (flags & kHasVariableStep) out.write_varint(variable_step);
  if (flags & kHasVariableCount) out.write_varint(variable_count);
  write_time(time, time_encoding, out);
  out.write_string(name);
  if (flags & kHasAttributes) out.write_string(attributes);
  out.write_varint(size);
  append_crc32(out);
  return std::move(out.bytes);
}

std::optional<Packet> Packet::find(ByteSpan file, size_t start_offset, size_t stop_offset) {
  const ByteSpan searched = file.first(std::min(stop_offset, file.size()));
  for (size_t offset = start_offset; offset < searched.size(); ++offset) {
    offset = std::find(searched.begin() + offset, searched.end(), kMagicByte) - searched.begin();
    if (offset == searched.size()) break;
    if (auto packet = read_header(file, offset)) return packet;
  }
  return std::nullopt;
}

std::vector<Packet> Packet::scan_file(ByteSpan file, size_t start_offset) {
  std::vector<Packet> packets;
  while (const auto packet = find(file, start_offset, file.size())) {
    packets.push_back(*packet);
    start_offset = packet->offset + packet->size;
  }
  return packets;
}

}  // namespace insitu
