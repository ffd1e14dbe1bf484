#!/usr/bin/env bash
# Builds a Python environment whose ADIOS2 has MPI, which PyPI's wheel lacks. A finished build is kept.
# usage: build_parallel_adios2.sh PYTHON DIRECTORY VERSION
set -euo pipefail
python=$1 env=$2 version=$3
[ -e "$env/finished" ] && exit 0

build_directory=$(mktemp -d)
trap 'rm -rf "$build_directory"' EXIT
"$python" -m venv --clear "$env"
export PATH="$env/bin:$PATH"
pip install --quiet mpich mpi4py numpy zstandard cmake ninja
pip download --quiet --no-deps --no-binary adios2 --dest "$build_directory" "adios2==$version"
tar -xf "$build_directory"/adios2-*.tar.gz -C "$build_directory" --strip-components 1

echo "Building ADIOS2 $version with MPI in $env. This takes several minutes, once."
{
  cmake -S "$build_directory" -B "$build_directory/build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=OFF \
    -DCMAKE_CXX_FLAGS_RELEASE="-O0 -DNDEBUG" -DADIOS2_USE_MPI=ON -DADIOS2_USE_Python=ON \
    -DADIOS2_USE_{Fortran,HDF5,SST,Campaign,Derived_Variable,MHS,Sodium}=OFF -DPython_EXECUTABLE="$env/bin/python" \
    -DCMAKE_INSTALL_PREFIX="$env" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_RPATH="$env/lib" &&
    cmake --build "$build_directory/build" --parallel "$(getconf _NPROCESSORS_ONLN)" --target install
} >"$env/build.log" 2>&1 || { tail -n 40 "$env/build.log"; exit 1; }
python -c 'import adios2, sys; sys.exit(not adios2.is_built_with_mpi)'
touch "$env/finished"
