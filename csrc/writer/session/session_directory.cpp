#include "writer/session/session_directory.hpp"

#include <algorithm>
#include <fstream>

#include "core/errors.hpp"
#include "format/container/run_directory.hpp"

namespace insitu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBpTag = "ADIOS-BP";  // The first bytes of md.idx, and of a BP3 file's footer.
constexpr int kBp3FooterSize = 56;

bool path_exists(const Path& path) { return fs::exists(fs::symlink_status(path)); }

bool has_bp_tag(const Path& path, std::streamoff offset, std::ios::seekdir origin) {
  std::string tag(kBpTag.size(), '\0');
  std::ifstream(path, std::ios::binary).seekg(offset, origin).read(tag.data(), tag.size());
  return tag == kBpTag;
}

// Returns whether ADIOS2 or the writer creates a file such as `path`. NFS creates .nfs*, and macOS creates .DS_Store.
bool is_bp_member(const Path& path) {
  const std::string name = path.filename();
  const bool is_numbered =
      parse_name_number(name, "data.") || parse_name_number(name, "md.") || parse_name_number(name, "mmd.");
  return fs::is_regular_file(path) && (is_numbered || is_marker(path) || name == "md.idx" || name == "profiling.json" ||
                                       name == kStepCountFileName || name == kStepIndexFileName ||
                                       name == kBlockIndexFileName || name.starts_with(".nfs") || name == ".DS_Store");
}

std::optional<Path> find_foreign_file(const Path& directory) {
  for (const Path& entry : fs::directory_iterator(directory)) {
    if (fs::is_directory(entry) && parse_name_number(entry.filename(), kSessionPrefix)) {
      if (const auto foreign_file = find_foreign_file(entry)) return foreign_file;
    } else if (!is_bp_member(entry)) {
      return entry;
    }
  }
  return std::nullopt;
}

// Returns whether `path` is an empty directory, or holds only the files of a writer that was killed while opening.
bool is_incomplete_run(const Path& path) {
  return fs::is_directory(path) && !is_run(path) &&
         std::ranges::all_of(fs::directory_iterator(path), [](const auto& file) {
           return is_bp_member(file.path()) &&
                  file.file_size() <= (file.path().filename() == "md.idx" ? 2 * kIndexHeaderBytes : 0);
         });
}

void check_bp_directory(const Path& path) {
  if (is_incomplete_run(path)) return;
  if (!is_run(path) && !has_bp_tag(path / "md.idx", 0, std::ios::beg))
    throw CollectiveError("IsADirectoryError",
                          path.string() + " is a directory that is not a BP file, so it will not be replaced");
  if (const auto foreign_file = find_foreign_file(path))
    throw CollectiveError("IsADirectoryError", path.string() + " will not be replaced, since " +
                                                   foreign_file->string() +
                                                   " is not part of a BP file: move it out first");
}

void check_overwrite_target(const Path& path) {
  if (fs::is_directory(path)) return check_bp_directory(path);
  const bool is_dangling_link = !fs::exists(path);
  if (is_dangling_link ||
      (fs::is_regular_file(path) && (fs::is_empty(path) || has_bp_tag(path, -kBp3FooterSize, std::ios::end))))
    return;
  throw CollectiveError("FileExistsError",
                        path.string() + " is neither a run nor a BP file, so mode='w' will not replace it");
}

}  // namespace

void check_replaceable(const Path& path) {
  if (!fs::is_directory(path)) return;
  check_bp_directory(path);
  check_no_writer(path);
}

SessionDirectory::SessionDirectory(const Path& run_path, const std::string& mode)
    : lock_(run_path), run_path_(run_path), backup_path_(get_hidden_sibling(run_path, "replaced")), path_(run_path) {
  if (path_exists(backup_path_) && (!path_exists(run_path) || is_incomplete_run(run_path))) {
    fs::remove_all(run_path);  // The previous writer was killed while opening.
    restore_backup();
  }
  delete_backup();
  if (path_exists(run_path) && mode == "a" && !is_incomplete_run(run_path)) {
    check_run(run_path);
    const auto sessions = list_numbered_entries(run_path, kSessionPrefix);
    path_ /= kSessionPrefix + std::to_string(sessions.empty() ? 1 : sessions.rbegin()->first + 1);
  } else if (path_exists(run_path) && mode != "x") {
    check_overwrite_target(run_path);
    fs::rename(run_path, backup_path_);
  }
  try {
    if (path_exists(path_) || !fs::create_directory(path_))
      throw CollectiveError("FileExistsError",
                            run_path.string() + " exists: pass mode='a' to continue it, or mode='w' to replace it");
  } catch (...) {
    restore_backup();
    throw;
  }
}

SessionDirectory::~SessionDirectory() {
  if (is_committed_) return;
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  restore_backup();
}

void SessionDirectory::commit() {
  is_committed_ = true;
  delete_backup();
}

void SessionDirectory::restore_backup() const {
  std::error_code ignored;  // There may be no backup.
  fs::rename(backup_path_, run_path_, ignored);
}

// The rename ensures that a partly deleted backup is never restored. The next writer deletes any remaining files.
void SessionDirectory::delete_backup() const {
  const Path trash_path = get_hidden_sibling(run_path_, "deleted");
  std::error_code ignored;
  fs::remove_all(trash_path, ignored);
  fs::rename(backup_path_, trash_path, ignored);
  fs::remove_all(trash_path, ignored);
}

}  // namespace insitu
