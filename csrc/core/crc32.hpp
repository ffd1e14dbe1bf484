// The CRC-32 checksum of zlib and PNG.
#pragma once

#include "core/byte_stream.hpp"

namespace insitu {

std::uint32_t compute_crc32(ByteSpan bytes);

// Appends the checksum of all bytes in `out`.
void append_crc32(ByteWriter& out);

// Returns `bytes` without their trailing checksum. Throws CorruptRecordError if it does not match.
ByteSpan verify_crc32(ByteSpan bytes);

}  // namespace insitu
