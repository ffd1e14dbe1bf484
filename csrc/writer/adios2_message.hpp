// Extracts the cause from the message of an ADIOS2 exception.
#pragma once

#include <string>

namespace insitu {

// Returns `message` on one line, without terminal colour codes, the timestamp and the list of ADIOS2's callers.
std::string clean_adios2_message(const std::string& message);

}  // namespace insitu
