// The relay process, which receives packets from RelayClient and serves them over SST. See relay_protocol.hpp.
#pragma once

#include "writer/backend.hpp"

namespace insitu {

// The relay's main function. `arguments` are those that RelayClient appends to the backend's relay command.
[[noreturn]] void run_relay(Backend& backend, const std::vector<std::string>& arguments);

}  // namespace insitu
