#include "writer/session/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace insitu {

OutputFile::OutputFile(Path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw_write_error();
}

OutputFile::~OutputFile() { ::close(descriptor_); }

void OutputFile::write_at(ByteSpan bytes, std::uint64_t offset) const {
  while (!bytes.empty()) {
    const ssize_t written_count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written_count < 0 && errno == EINTR) continue;
    if (written_count < 0) throw_write_error();
    bytes = bytes.subspan(written_count);
    offset += written_count;
  }
}

std::uint64_t OutputFile::get_size() const {
  const off_t size = lseek(descriptor_, 0, SEEK_END);
  if (size < 0) throw_write_error();
  return size;
}

void OutputFile::throw_write_error() const {
  const int error_number = errno;
  throw std::system_error(error_number, std::generic_category(), "cannot write " + path_.string());
}

}  // namespace insitu
