#!/usr/bin/env bash
# Builds and installs the C library against conda-forge's MPI, ADIOS2 and compilers, and then tests/bindings/programs
# against that install. It needs micromamba.
# usage: build_bindings.sh TOOLS_DIRECTORY BUILD_DIRECTORY [OPTIMISATION_FLAGS]
# The default, -O0, compiles fastest and suffices for the tests. Benchmarks need -O3.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$1 build=$2 optimisation=${3:--O0}

if [ ! -e "$tools/finished" ]; then
  micromamba create --quiet --yes --prefix "$tools" --override-channels --channel conda-forge \
    'adios2=2.12.1=mpi_mpich_*' gcc gxx gfortran cmake ninja pkg-config zstd
  touch "$tools/finished"
fi
export PATH="$tools/bin:$PATH" CC=gcc CXX=g++ FC=gfortran CMAKE_GENERATOR=Ninja CMAKE_BUILD_TYPE=Release
export CMAKE_PREFIX_PATH="$build/prefix:$tools" CMAKE_BUILD_PARALLEL_LEVEL=$(getconf _NPROCESSORS_ONLN)
mkdir -p "$build"
{
  cmake -S . -B "$build/library" --install-prefix "$build/prefix" -DCMAKE_CXX_FLAGS_RELEASE="$optimisation" &&
    cmake --build "$build/library" --target install &&
    cmake -S tests/bindings/programs -B "$build/programs" -DCMAKE_CXX_FLAGS_RELEASE="$optimisation" &&
    cmake --build "$build/programs"
} >"$build/log" 2>&1 || { tail -n 60 "$build/log"; exit 1; }
