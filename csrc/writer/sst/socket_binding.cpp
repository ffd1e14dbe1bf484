#include "writer/sst/socket_binding.hpp"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <thread>

#include "core/errors.hpp"

namespace insitu {
namespace {

constexpr char kDescriptorDirectory[] = "/proc/self/fd";
constexpr std::chrono::milliseconds kScanInterval{2};

enum class SocketState { listening, not_listening };

// Returns the descriptors of this process's IPv4 sockets that are in `state`.
std::set<int> list_sockets(SocketState state) {
  std::set<int> sockets;
  for (const int descriptor : list_open_descriptors()) {
    sockaddr_in address{};
    socklen_t address_size = sizeof address;
    if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &address_size)) continue;
    if (address.sin_family != AF_INET) continue;
    int is_listening = 0;
    socklen_t flag_size = sizeof is_listening;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &flag_size);
    if (bool(is_listening) == (state == SocketState::listening)) sockets.insert(descriptor);
  }
  return sockets;
}

// Returns whether the binding succeeded.
bool bind_to_device([[maybe_unused]] int descriptor, [[maybe_unused]] const std::string& interface) {
#ifdef SO_BINDTODEVICE
  return setsockopt(descriptor, SOL_SOCKET, SO_BINDTODEVICE, interface.c_str(), interface.size()) == 0;
#else
  return false;
#endif
}

bool is_connected(int descriptor) {
  sockaddr_in peer_address;
  socklen_t address_size = sizeof peer_address;
  char byte;
  return getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer_address), &address_size) == 0 &&
         recv(descriptor, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != 0;
}

}  // namespace

std::vector<int> list_open_descriptors() {
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(kDescriptorDirectory, ignored))
    descriptors.push_back(std::stoi(entry.path().filename()));
  return descriptors;
}

void open_on_interface(const std::string& interface, const std::function<void()>& open_engine) {
  if (!if_nametoindex(interface.c_str()))
    throw CollectiveError("ValueError", "there is no network interface '" + interface + "'");
  // Only this variable makes SST publish the loopback address.
  if (interface == "lo") setenv("ADIOS2_IP", "127.0.0.1", true);
  std::set<int> seen_sockets = list_sockets(SocketState::listening);
  bool are_all_bound = std::filesystem::exists(kDescriptorDirectory);
  const auto bind_new_sockets = [&] {
    for (const int descriptor : list_sockets(SocketState::listening)) {
      const bool is_new = seen_sockets.insert(descriptor).second;
      if (is_new && !bind_to_device(descriptor, interface)) are_all_bound = false;
    }
  };
  if (are_all_bound) {
    // `open_engine` may block until the peer connects, so a second thread binds the sockets.
    const std::jthread binding_thread([&](std::stop_token stop_token) {
      while (!stop_token.stop_requested()) {
        bind_new_sockets();
        std::this_thread::sleep_for(kScanInterval);
      }
    });
    open_engine();
  }
  bind_new_sockets();
  if (!are_all_bound)
    throw CollectiveError("OSError",
                          "cannot bind the stream to the interface '" + interface + "': that needs Linux 5.7");
}

bool has_connection() { return std::ranges::any_of(list_sockets(SocketState::not_listening), is_connected); }

}  // namespace insitu
