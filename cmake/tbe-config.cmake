# Provides tbe::tbe (shared) and tbe::tbe_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tbe-targets.cmake")
