// A packet is a self-describing header followed by frames. It identifies their variable and step, so that a run can be
// read from its data files even if the ADIOS2 metadata is lost. See docs/format.md.
#pragma once

#include <optional>

#include "core/byte_stream.hpp"

namespace insitu {

struct Packet {
  std::int64_t step;            // The index of the step in its session.
  std::int64_t variable_step;   // The number of earlier steps of the session that have this variable.
  std::int64_t variable_count;  // The number of variables in this step.
  double time;
  std::string name;
  std::string attributes;  // As JSON.
  std::int64_t size;       // Of the body that follows the header, in bytes.
  bool is_single_record;   // Whether the body is one record without a frame. Otherwise it is a sequence of frames.

  // `find` sets these.
  std::int64_t header_offset = 0;
  std::int64_t offset = 0;  // Of the body in the file.
  std::uint32_t checksum = 0;

  // Throws std::invalid_argument if `step`, `name` or `attributes` exceeds its limit.
  Bytes serialize_header() const;

  // Returns the first packet of `file` with an intact header that starts from `start_offset` and before `stop_offset`.
  static std::optional<Packet> find(ByteSpan file, size_t start_offset, size_t stop_offset);
  // Returns every packet in `file` from `start_offset` whose header is intact. It skips corrupt bytes.
  static std::vector<Packet> scan_file(ByteSpan file, size_t start_offset = 0);
};

}  // namespace insitu
