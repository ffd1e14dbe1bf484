// The names of the files and subdirectories of a run.
#pragma once

#include <optional>

#include "core/geometry.hpp"
#include "core/types.hpp"

namespace insitu {

// The marker is an empty file whose name is this prefix and the format version.
constexpr char kMarkerPrefix[] = "insitu_sr.";
// Each session after the first has a subdirectory whose name is this prefix and the session's index.
constexpr char kSessionPrefix[] = "append.";
// The file that holds a session's number of finished steps, where one ADIOS2 step may contain several of them.
constexpr char kStepCountFileName[] = "step_count";
// The two files of a session's index.
constexpr char kStepIndexFileName[] = "step_index";
constexpr char kBlockIndexFileName[] = "block_index";
// The size of the header of ADIOS2's md.idx.
constexpr int kIndexHeaderBytes = 64;

// Returns the number in `name` if `name` consists of `prefix` and decimal digits.
std::optional<Index> parse_name_number(const std::string& name, const std::string& prefix);

// Returns the entries of `directory` whose name is `prefix` and a number, by that number.
std::map<Index, Path> list_numbered_entries(const Path& directory, const std::string& prefix);

bool is_marker(const Path& path);

// Whether `path` is a directory that contains a marker.
bool is_run(const Path& path);

// Throws unless `path` is a run whose format version this release reads.
void check_run(const Path& path);

// Throws unless the parent of `path` is a writable directory.
void check_parent_directory(const Path& path);

}  // namespace insitu
