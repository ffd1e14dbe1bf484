# A separate project, built against the installed library. Each program copies field.bin through one binding:
#
#     PROGRAM OUTPUT OPTIONS_OR_CONFIG STEPS N0 N1 N2
#
# The field is float32 in C order. Ranks hold uneven parts of its middle axis, with ghost cells on every side.
# Rank 0 prints the mean seconds of a step, and every rank prints its errors.
cmake_minimum_required(VERSION 3.22)
project(binding_programs LANGUAGES C CXX Fortran)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(../../../examples examples)

find_package(insitu_sr REQUIRED)
find_package(ADIOS2 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(by_pkg_config REQUIRED IMPORTED_TARGET insitu_sr)
add_library(slab slab.f90)
target_link_libraries(slab MPI::MPI_Fortran)

function(add_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} ${ARGN})
endfunction()
add_program(c write.c PkgConfig::by_pkg_config MPI::MPI_C)
add_program(cpp write.cpp insitu_sr::insitu_sr)
add_program(fortran write.f90 slab insitu_sr::fortran)
add_program(plain_cpp plain.cpp adios2::cxx_mpi MPI::MPI_CXX)
add_program(plain_fortran plain.f90 slab adios2::fortran_mpi)
add_program(benchmark_binding ../../../benchmarks/binding.cpp insitu_sr::insitu_sr adios2::cxx_mpi MPI::MPI_CXX)
