# Builds against an installed insitu-sr: cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(insitu_sr_examples LANGUAGES C CXX Fortran)
set(CMAKE_CXX_STANDARD 20)

find_package(insitu_sr REQUIRED)
add_executable(reaction reaction.cpp)
target_link_libraries(reaction insitu_sr::insitu_sr)
add_executable(acoustics acoustics.f90)
target_link_libraries(acoustics insitu_sr::fortran)

find_package(ADIOS2 REQUIRED)
add_executable(plain_adios2 plain_adios2.cpp)
target_link_libraries(plain_adios2 adios2::cxx_mpi MPI::MPI_CXX)
