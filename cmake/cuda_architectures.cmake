# Sets `variable` to the default CUDA architectures for the compiler `nvcc`. Machine code runs on later GPUs of the same
# major version, so they are the first of each major version from 7 (V100) on. The last one also gets PTX, for GPUs
# that are newer than the compiler.
function(list_cuda_architectures nvcc variable)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE supported COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" supported "${supported}")
  list(SORT supported COMPARE NATURAL)
  set(architectures "")
  set(last_major 6)
  foreach(architecture ${supported})
    math(EXPR major "${architecture} / 10")
    if(major GREATER last_major)
      list(APPEND architectures ${architecture}-real)
      set(last_major ${major})
    endif()
  endforeach()
  string(REGEX REPLACE "-real$" "" architectures "${architectures}")
  set(${variable} "${architectures}" PARENT_SCOPE)
endfunction()
