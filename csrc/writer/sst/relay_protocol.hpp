// The protocol between the writer and the relay, a child process that runs the SST engine. SST's writer can crash or
// deadlock when a reader terminates, so it is isolated from the simulation.
//
// The relay's arguments are the stream's path, one of the two storage arguments, and SST's parameters as alternating
// keys and values. Its standard input is a socket. The writer sends blocks, each prefixed with its size as an int64.
// The relay sends kAcknowledgement after it has opened and after it has closed, or an error message before it exits.
#pragma once

#include <cstdint>

namespace insitu::relay_protocol {

constexpr char kStreamOnlyArgument[] = "stream-only";
constexpr char kWithFileArgument[] = "with-file";

// Commands that are sent instead of a block's size.
constexpr std::int64_t kEndStep = -1;
constexpr std::int64_t kClose = -2;

constexpr char kAcknowledgement = 0;
constexpr char kReaderDisconnectedMessage[] = "its reader has gone, and there is no file";

}  // namespace insitu::relay_protocol
