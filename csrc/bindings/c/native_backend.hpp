// The C library's Backend, which links the system's MPI, ADIOS2 and zstd.
#pragma once

#include <mpi.h>

#include "writer/backend.hpp"

namespace insitu {

// Collective over `comm`, which it duplicates. With MPI_COMM_NULL, the backend never calls MPI.
std::unique_ptr<Backend> make_native_backend(MPI_Comm comm);

}  // namespace insitu
