// The summary of a run's earlier sessions that a writer needs in order to append to it.
#pragma once

#include "core/layout.hpp"
#include "core/types.hpp"
#include "format/compressor.hpp"

namespace insitu {

struct SessionHistory {
  struct VariableHistory {
    Index step_count = 0;
    std::optional<Layout> layout;  // Of one block, or nullopt if no intact record was found.
  };

  Path directory;                 // Of the new session.
  double default_first_time = 0;  // It exceeds every earlier time.
  std::map<std::string, VariableHistory> variables = {};

  // `serialize` omits the following members.
  std::vector<double> earlier_times = {};  // Of the steps that a reader sees.
  OptionMap earlier_attributes = {};       // As JSON, by variable name. The run's global attributes have the name "".
  bool is_format_1 = false;                // Whether the latest earlier session has format version 1.

  // Reads the sessions of `run_path` that precede the one in `session_path`.
  static SessionHistory read(const Path& run_path, const Path& session_path, Compressor& compressor);

  // Throws if the JSON `attributes` would change the meaning of the earlier steps of variable `name`, or of the run if
  // `name` is empty.
  void check_attributes(const std::string& name, const std::string& attributes) const;

  // These convert to and from the message that rank 0 broadcasts.
  Bytes serialize() const;
  static SessionHistory deserialize(ByteSpan bytes);
};

}  // namespace insitu
