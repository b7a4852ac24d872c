# Provides tbe::tbe (shared), tbe::tbe_static, and tbe::torch (the operators for libtorch).
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tbe-targets.cmake")
