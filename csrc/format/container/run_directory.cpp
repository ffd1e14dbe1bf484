#include "format/container/run_directory.hpp"

#include <unistd.h>

#include "core/errors.hpp"
#include "format/record.hpp"

namespace insitu {
namespace {

namespace fs = std::filesystem;

constexpr Index kMaxMarkerVersion = 999;  // A file with a larger number, such as a batch job's ID, is not a marker.
constexpr size_t kMaxDigitCount = 17;     // Such a number fits in an Index.

// Returns the markers in `directory`, by format version.
std::map<Index, Path> find_markers(const Path& directory) {
  auto markers = list_numbered_entries(directory, kMarkerPrefix);
  std::erase_if(markers, [](const auto& entry) { return !is_marker(entry.second); });
  return markers;
}

}  // namespace

std::optional<Index> parse_name_number(const std::string& name, const std::string& prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  const std::string digits = name.substr(prefix.size());
  if (digits.empty() || digits.size() > kMaxDigitCount) return std::nullopt;
  if (digits.find_first_not_of("0123456789") != digits.npos) return std::nullopt;
  return std::stoll(digits);
}

std::map<Index, Path> list_numbered_entries(const Path& directory, const std::string& prefix) {
  std::map<Index, Path> entries;
  std::error_code ignored_error;
  for (const Path& entry : fs::directory_iterator(directory, ignored_error)) {
    if (const auto number = parse_name_number(entry.filename(), prefix)) entries[*number] = entry;
  }
  return entries;
}

bool is_marker(const Path& path) {
  const auto version = parse_name_number(path.filename(), kMarkerPrefix);
  std::error_code ignored_error;
  return version && *version <= kMaxMarkerVersion && fs::file_size(path, ignored_error) == 0;
}

bool is_run(const Path& path) { return !find_markers(path).empty(); }

void check_run(const Path& path) {
  if (!fs::exists(path)) throw CollectiveError("FileNotFoundError", path.string() + " does not exist");
  const auto markers = find_markers(path);
  if (markers.empty()) {
    throw_invalid_argument(path.string() + " is not an insitu-sr run: make one with `insitu-sr reduce`");
  }
  if (const Index version = markers.rbegin()->first; version > kFormatVersion) {
    throw_invalid_argument(concat(path.string(), " has format version ", version, ": upgrade insitu-sr to read it"));
  }
}

void check_parent_directory(const Path& path) {
  const std::string parent = path.has_parent_path() ? path.parent_path() : ".";
  const std::string message_prefix = "cannot write " + path.string();
  if (!fs::is_directory(parent)) {
    throw CollectiveError("FileNotFoundError", message_prefix + ": the directory " + parent + " does not exist");
  }
  if (access(parent.c_str(), W_OK) != 0) {
    throw CollectiveError("PermissionError", message_prefix + ": no permission to write in " + parent);
  }
}

}  // namespace insitu
