// insitu_sr.h for C++17: a writer that closes itself, and errors as exceptions. See docs/linking.md.
#pragma once

#include <insitu_sr.h>

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace insitu_sr {

using Indices = std::vector<std::int64_t>;

struct Error : std::runtime_error {
  insitu_sr_status status;
  Error(insitu_sr_status code, const std::string& message) : std::runtime_error(message), status(code) {}
};

// The members have the meanings of those in insitu_sr_block. An empty list corresponds to NULL.
struct Block {
  Indices count = {};
  Indices stride = {};
  Indices shape = {};
  Indices start = {};
  void* stream = nullptr;
};

class Writer {
 public:
  // Opens the run at `path`. It is collective over `comm`. `options` are text such as "scale=4 periodic".
  explicit Writer(const std::string& path, MPI_Comm comm = MPI_COMM_NULL, const std::string& options = "") {
    check_status(insitu_sr_open(&handle_, path.c_str(), comm, options.c_str()));
  }
  Writer(Writer&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Writer() {
    // With an error, closing waits for the other ranks only until the timeout.
    if (std::uncaught_exceptions() > exception_count_)
      insitu_sr_fail_step(handle_, "an exception left the writer's scope");
    insitu_sr_close(handle_);
  }

  // Sets the attribute `key` of `variable`, or of the run if `variable` is empty.
  void attribute(const std::string& variable, const std::string& key, const std::string& text) {
    attribute(variable, key, std::vector<const char*>{text.c_str()});
  }
  template <class T>
  void attribute(const std::string& variable, const std::string& key, const std::vector<T>& values) {
    check_status(insitu_sr_attribute(handle_, variable.c_str(), key.c_str(), get_type_code<T>(), values.data(),
                                     int(values.size())));
  }

  // Calls `put_blocks` inside one step at `time`. If it throws on any rank, this throws on all ranks, and the step is
  // discarded. If `lossless`, the step is stored bit for bit.
  template <class Function>
  void step(std::optional<double> time, Function put_blocks, bool lossless = false) {
    try {
      check_status(insitu_sr_begin_step(handle_, time ? &*time : nullptr, lossless));
      put_blocks();
    } catch (const std::exception& error) {
      discard_step(error.what());
      throw;
    } catch (...) {
      discard_step("an unknown exception");
      throw;
    }
    check_status(insitu_sr_end_step(handle_));
  }

  // Adds a block of the variable `name` to the open step. `data` points to its first value, and `block` describes it.
  template <class T>
  void put(const std::string& name, const T* data, const Block& block = {}, const std::string& options = "") {
    const auto get_pointer = [&](const Indices& values) {
      if (!values.empty() && values.size() != block.count.size())
        throw Error(INSITU_SR_BAD_ARGUMENT, "the count, stride, shape and start of '" + name + "' differ in length");
      return values.empty() ? nullptr : values.data();
    };
    const insitu_sr_block c_block{data,
                                  get_type_code<T>(),
                                  int(block.count.size()),
                                  get_pointer(block.count),
                                  get_pointer(block.stride),
                                  get_pointer(block.shape),
                                  get_pointer(block.start),
                                  block.stream};
    check_status(insitu_sr_put(handle_, name.c_str(), &c_block, options.c_str()));
  }

  // Returns the size of the files that this writer has written so far, for all ranks together.
  std::int64_t bytes_written() const {
    std::int64_t byte_count = 0;
    check_status(insitu_sr_bytes_written(handle_, &byte_count));
    return byte_count;
  }

  // Closes the run. Unlike the destructor, it throws on failure.
  void close() { check_status(insitu_sr_close(std::exchange(handle_, nullptr))); }

 private:
  static void check_status(insitu_sr_status status) {
    if (status != INSITU_SR_OK) throw Error(status, insitu_sr_error());
  }

  void discard_step(const char* cause) {
    insitu_sr_fail_step(handle_, cause);
    insitu_sr_end_step(handle_);
  }

  template <class T>
  static constexpr insitu_sr_type get_type_code() {
    static_assert((std::is_arithmetic_v<T> || std::is_same_v<T, const char*>) && sizeof(T) <= 8);
    if (std::is_pointer_v<T>) return INSITU_SR_TEXT;
    if (std::is_same_v<T, bool>) return INSITU_SR_BOOL;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? INSITU_SR_FLOAT32 : INSITU_SR_FLOAT64;
    const int log2_size = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
    return insitu_sr_type((std::is_signed_v<T> ? INSITU_SR_INT8 : INSITU_SR_UINT8) + log2_size);
  }

  insitu_sr_writer* handle_ = nullptr;
  int exception_count_ = std::uncaught_exceptions();
};

}  // namespace insitu_sr
