// The executable that runs SST for the C library. See writer/sst/relay_protocol.hpp.
#include "bindings/c/native_backend.hpp"
#include "writer/sst/relay_server.hpp"

int main(int argc, char** argv) {
  insitu::run_relay(*insitu::make_native_backend(MPI_COMM_NULL), {argv + 1, argv + argc});
}
