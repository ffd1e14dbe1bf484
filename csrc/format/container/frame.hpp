// A frame holds a length-prefixed record, a compressed record, or a bundle of small records. See docs/format.md.
#pragma once

#include <optional>

#include "core/geometry.hpp"
#include "format/compressor.hpp"

namespace insitu {

struct Frame {
  // A frame starts with a 32-bit word: the value of `compressed` or `bundle`, or else the size of a plain record.
  enum class Kind : std::uint32_t { compressed, bundle, plain };

  ByteSpan body;
  Kind kind;

  static Frame read(ByteReader& in);
  // Returns the kind of the frame at the start of `in` and the size of its body, which is not consumed.
  static std::pair<Kind, std::uint64_t> read_header(ByteReader& in);
  static Index get_header_size(Kind kind) { return sizeof(Kind) + (kind == Kind::plain ? 0 : sizeof(std::uint64_t)); }
};

// The writer puts at most this many blocks in a packet, which limits the bytes that reading one block needs.
constexpr Index kMaxPacketBlockCount = 256;

// The body of the frame that holds one block's record.
struct FrameLocation {
  Index offset;
  Index size;
  Frame::Kind kind;
  Index bundle_index = 0;  // Of the record in its bundle.
};

struct PacketBody {
  Bytes bytes;
  bool is_single_record;                 // Otherwise `bytes` are frames.
  std::vector<FrameLocation> locations;  // In `bytes`, for each block in the order of the input.
};

// Returns the frame of `record`. It is compressed if `compress` is set and that makes it smaller, or if the size of
// `record` exceeds 32 bits.
Bytes make_frame(ByteSpan record, bool compress, Compressor& compressor);

// Divides `frames`, which have no bundle, among packets. The small records of each packet form its last frame, a
// bundle, where their headers compress well.
std::vector<PacketBody> pack_frames(ByteSpan frames, Compressor& compressor);

// Returns the records in `bundle`, which is the decompressed body of a bundle frame.
std::vector<Bytes> unbundle_records(ByteSpan bundle);

}  // namespace insitu
