# The extension module and the plugin, installed into the package's directory under the prefix.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the directory of the Python package `name`, without importing it.
function(find_python_package name variable)
  set(script "from importlib.util import find_spec\nprint(find_spec('${name}').submodule_search_locations[0])")
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${script}"
    OUTPUT_VARIABLE directory OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT directory)
    message(FATAL_ERROR "The build needs the Python package ${name}, which ${Python_EXECUTABLE} does not have.")
  endif()
  set(${variable} ${directory} PARENT_SCOPE)
endfunction()

find_python_package(pybind11 pybind11_directory)
find_package(pybind11 CONFIG REQUIRED PATHS ${pybind11_directory} NO_DEFAULT_PATH)
pybind11_add_module(_core NO_EXTRAS ${python_sources})
target_link_libraries(_core PRIVATE core)
target_precompile_headers(_core PRIVATE <pybind11/numpy.h> <pybind11/stl.h>)
find_python_package(tvm_ffi dlpack_directory)
target_include_directories(_core SYSTEM PRIVATE ${dlpack_directory}/include)
install(TARGETS _core DESTINATION insitu_sr)

find_python_package(adios2 adios2_directory)
add_plugin(python_plugin ${adios2_directory}/include insitu_sr)
