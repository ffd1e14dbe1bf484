// A read-only memory mapping of a file.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/byte_stream.hpp"
#include "core/types.hpp"

namespace insitu {

class MappedFile {
 public:
  // Maps `path` from `min_offset`, rounded down to a page, to its end. Throws std::system_error.
  explicit MappedFile(const Path& path, size_t min_offset = 0)
      : offset_(min_offset - min_offset % sysconf(_SC_PAGESIZE)),
        size_(std::max<size_t>(std::filesystem::file_size(path), offset_) - offset_) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) throw_read_error(path, errno);
    if (size_ > 0) data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, offset_);
    const int error_number = errno;
    ::close(descriptor);
    if (data_ == MAP_FAILED) throw_read_error(path, error_number);
  }
  MappedFile(const MappedFile&) = delete;
  ~MappedFile() { munmap(data_, size_); }

  ByteSpan get_bytes() const { return {static_cast<const std::uint8_t*>(data_), size_}; }
  // Returns the offset in the file of the first of `get_bytes()`.
  size_t get_offset() const { return offset_; }

 private:
  [[noreturn]] static void throw_read_error(const Path& path, int error_number) {
    throw std::system_error(error_number, std::generic_category(), "cannot read " + path.string());
  }

  size_t offset_;
  size_t size_;
  void* data_ = nullptr;
};

}  // namespace insitu
