// The lossless compressor of frames. Each binding supplies its own zstd, so this library links none.
#pragma once

#include "core/byte_stream.hpp"

namespace insitu {

struct Compressor {
  virtual ~Compressor() = default;

  // Returns `bytes` as one zstd frame.
  virtual Bytes compress(ByteSpan bytes) = 0;
  // Inverts `compress`. Corrupt `bytes` cause an error for which CollectiveError::is_invalid_argument holds.
  virtual Bytes decompress(ByteSpan bytes) = 0;
};

}  // namespace insitu
