# insitu_sr::insitu_sr is for C and C++, and needs C among the project's languages. insitu_sr::fortran is for Fortran.
include(CMakeFindDependencyMacro)
find_dependency(MPI)
include(${CMAKE_CURRENT_LIST_DIR}/insitu_sr-targets.cmake)
