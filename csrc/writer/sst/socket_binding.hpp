// SST listens on all network interfaces regardless of its parameters, and does not report a reader's disconnection.
// These functions work around both by inspecting the sockets of a process that runs only SST. They require Linux.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace insitu {

// Returns the open file descriptors of this process.
std::vector<int> list_open_descriptors();

// Calls `open_engine`, and binds every socket that starts listening during the call to the device `interface`.
void open_on_interface(const std::string& interface, const std::function<void()>& open_engine);

// Returns whether any IPv4 socket of this process has a peer that has not disconnected.
bool has_connection();

}  // namespace insitu
