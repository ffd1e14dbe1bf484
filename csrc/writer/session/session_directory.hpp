// Creates the directory of a writer's session: the run's directory, or a subdirectory if the writer appends.
#pragma once

#include "writer/session/run_lock.hpp"

namespace insitu {

// Throws unless an output may replace `path`. It may replace a file, an empty directory, or a run or BP directory
// that holds no other files and that no writer has open.
void check_replaceable(const Path& path);

// Holds the run's lock. Unless `commit` is called, the destructor restores the previous contents of the run's path.
class SessionDirectory {
 public:
  // `mode` is "x", "w" or "a".
  SessionDirectory(const Path& run_path, const std::string& mode);
  ~SessionDirectory();

  const Path& get_path() const { return path_; }
  // Call it once the engine has opened. It deletes the run that this one replaces.
  void commit();

 private:
  void restore_backup() const;
  void delete_backup() const;

  RunLock lock_;
  Path run_path_;
  Path backup_path_;
  Path path_;
  bool is_committed_ = false;
};

}  // namespace insitu
