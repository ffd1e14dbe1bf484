// The writer's options that apply to the run and not to a variable.
#pragma once

#include "writer/ranks/collectives.hpp"

namespace insitu {

struct RunOptions {
  std::string open_mode = "x";  // "x", "w" or "a".
  bool has_stream = false;      // The option `engine` is SST.
  bool has_file = true;         // The option `disk`.
  bool is_asynchronous = false;
  int thread_count = 1;
  double timeout_seconds = kDefaultTimeoutSeconds;
  OptionMap engine_parameters;  // The user's ADIOS2 parameters.
};

// Parses the run's options and removes them from `options`. Throws std::invalid_argument for an invalid value.
RunOptions extract_run_options(OptionMap& options);

}  // namespace insitu
