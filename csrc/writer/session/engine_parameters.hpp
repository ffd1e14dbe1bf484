// The parameters of the ADIOS2 engines: the defaults, and the validation of the user's.
#pragma once

#include "writer/backend.hpp"

namespace insitu {

// Throws std::invalid_argument if a finished step could be lost under one of `parameters`.
// `is_stream_only` means that the SST stream is the only copy of the data.
void check_engine_parameters(const OptionMap& parameters, bool is_stream_only);

// Returns the BP5 parameters that turn off padding and statistics, which would often be larger than the records.
OptionMap get_compact_bp5_parameters();
// Returns the parameters of the writer's BP5 engine. `user_parameters` override the defaults.
OptionMap get_file_parameters(const OptionMap& user_parameters, Backend& backend);

// Returns the default parameters that an SST writer and its reader share.
OptionMap get_sst_parameters();
// Returns the parameters of the writer's SST engine. `user_parameters` override the defaults.
OptionMap get_sst_writer_parameters(const OptionMap& user_parameters, bool is_stream_only);

}  // namespace insitu
