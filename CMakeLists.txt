# The one build. By default it makes the C, C++ and Fortran libraries, which need no Python: see docs/linking.md.
# setup.py and `make install` select the Python extension instead. Both include the ADIOS2 plugin.
cmake_minimum_required(VERSION 3.22)
file(STRINGS insitu_sr/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(insitu_sr VERSION ${version} LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
option(INSITU_SR_PYTHON "Build the Python extension" OFF)
option(INSITU_SR_LIBRARY "Build the C, C++ and Fortran libraries" ON)
option(INSITU_SR_FUZZER "Build the decoder's fuzzer, for tests/scripts/fuzz.sh" OFF)
if(NOT (INSITU_SR_PYTHON OR INSITU_SR_LIBRARY OR INSITU_SR_FUZZER))
  install(CODE "")
  return()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The source list. The core is every file under csrc/ that no binding lists.
file(GLOB python_sources CONFIGURE_DEPENDS csrc/bindings/python/*.cpp)
file(GLOB plugin_sources CONFIGURE_DEPENDS csrc/bindings/adios2/*.cpp)
file(GLOB library_sources CONFIGURE_DEPENDS csrc/bindings/c/*.cpp)
file(GLOB fortran_sources CONFIGURE_DEPENDS csrc/bindings/fortran/*.F90)
set(public_include_directory ${PROJECT_SOURCE_DIR}/csrc/include)
set(c_api_source ${PROJECT_SOURCE_DIR}/csrc/bindings/c/insitu_sr.cpp)
set(relay_main_source ${PROJECT_SOURCE_DIR}/csrc/bindings/c/relay_main.cpp)
file(GLOB_RECURSE cuda_stub_sources CONFIGURE_DEPENDS csrc/stub.cpp)
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS csrc/*.cu)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS csrc/*.cpp)
list(REMOVE_ITEM core_sources ${python_sources} ${plugin_sources} ${library_sources} ${cuda_stub_sources})

set(cxx_flags -Wall -Wextra -Wno-psabi
  # The format's arithmetic is exact, with no fused multiply-adds, regardless of the user's flags.
  -fno-fast-math -ffp-contract=off
  # These two let loops vectorise, and change no result.
  -fno-trapping-math -fno-math-errno)
set(cuda_flags --fmad=false --extended-lambda --generate-line-info
  # The logic that is shared with the CPU is constexpr.
  --expt-relaxed-constexpr)

# These files have no hot loop, and compile in half the time this way.
file(GLOB_RECURSE writer_sources CONFIGURE_DEPENDS csrc/writer/*.cpp)
set(cold_sources ${python_sources} ${writer_sources})
list(FILTER cold_sources EXCLUDE REGEX "missing_values|block_capture")
if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-O[23]")
  set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
endif()

include(cmake/cuda.cmake)
find_package(Threads REQUIRED)
add_library(core STATIC ${core_sources})
if(INSITU_SR_CUDA)
  target_sources(core PRIVATE ${cuda_sources})
  target_compile_options(core PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
else()
  target_sources(core PRIVATE ${cuda_stub_sources})
endif()
target_compile_options(core PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>")
target_include_directories(core PUBLIC csrc)
# Parsing these takes most of the time of a small source file.
foreach(header algorithm cmath filesystem functional map memory optional ranges span sstream string variant vector)
  target_precompile_headers(core PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
endforeach()
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# The plugin links no ADIOS2 library, so one build works with every program.
function(add_plugin target adios2_include_directories destination)
  add_library(${target} MODULE ${plugin_sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME insitu_sr_plugin LIBRARY_OUTPUT_DIRECTORY ${target})
  target_include_directories(${target} SYSTEM PRIVATE ${adios2_include_directories})
  target_link_libraries(${target} PRIVATE core)
  install(TARGETS ${target} DESTINATION ${destination})
endfunction()

if(INSITU_SR_PYTHON)
  include(cmake/python.cmake)
endif()
if(INSITU_SR_LIBRARY)
  include(cmake/library.cmake)
endif()
if(INSITU_SR_FUZZER)
  add_executable(fuzz_decoder tests/native/fuzz_decoder.cpp)
  target_link_libraries(fuzz_decoder PRIVATE core -fsanitize=fuzzer)
endif()
