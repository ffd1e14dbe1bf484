// An unbuffered file that is open for writing. Errors throw std::system_error.
#pragma once

#include "core/byte_stream.hpp"
#include "core/types.hpp"

namespace insitu {

class OutputFile {
 public:
  explicit OutputFile(Path path);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  void write_at(ByteSpan bytes, std::uint64_t offset) const;
  std::uint64_t get_size() const;

 private:
  [[noreturn]] void throw_write_error() const;

  Path path_;
  int descriptor_;
};

}  // namespace insitu
