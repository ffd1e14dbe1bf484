// Exception types, and formatting of their messages.
#pragma once

#include <charconv>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

namespace insitu {

// Appends `part` to `message`. A number is written as the shortest text that parses to the same value.
template <class T>
void append_part(std::string& message, const T& part) {
  if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, char>) {
    constexpr int kMaxNumberLength = 32;
    char buffer[kMaxNumberLength];
    message.append(buffer, std::to_chars(buffer, buffer + kMaxNumberLength, +part).ptr);
  } else {
    message += part;
  }
}

// Concatenates `parts`, which are strings, characters or numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string message;
  (append_part(message, parts), ...);
  return message;
}

[[noreturn]] inline void throw_invalid_argument(const std::string& message) { throw std::invalid_argument(message); }

// Stored bytes violate the format. `cause` names the field and its value.
struct CorruptRecordError : std::invalid_argument {
  explicit CorruptRecordError(const std::string& cause) : std::invalid_argument("corrupt record: " + cause) {}
};

// Stored bytes are intact, but only a later release can read them.
struct UnsupportedVersionError : std::runtime_error {
  explicit UnsupportedVersionError(const std::string& cause)
      : std::runtime_error(cause + ": upgrade insitu-sr to read it") {}
};

// An error whose type is a string, so that it can be sent to other ranks and translated by every binding.
struct CollectiveError : std::runtime_error {
  std::string python_type;  // The name of the built-in Python exception, such as "ValueError".

  CollectiveError(std::string python_type, const std::string& message)
      : std::runtime_error(message), python_type(std::move(python_type)) {}

  // Returns the equivalent of `error`.
  static CollectiveError from_exception(const std::exception& error) {
    if (const auto* collective_error = dynamic_cast<const CollectiveError*>(&error)) return *collective_error;
    if (dynamic_cast<const std::invalid_argument*>(&error)) return {"ValueError", error.what()};
    if (dynamic_cast<const std::system_error*>(&error)) return {"OSError", error.what()};
    if (dynamic_cast<const std::bad_alloc*>(&error)) return {"MemoryError", "there is not enough memory"};
    return {"RuntimeError", error.what()};
  }

  bool is_invalid_argument() const { return python_type == "ValueError" || python_type == "TypeError"; }

  bool is_io_error() const {
    return python_type == "OSError" || python_type == "FileExistsError" || python_type == "FileNotFoundError" ||
           python_type == "PermissionError" || python_type == "IsADirectoryError";
  }
};

}  // namespace insitu
