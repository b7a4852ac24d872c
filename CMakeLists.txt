cmake_minimum_required(VERSION 3.19)

# The header is the one place that states the version.
file(STRINGS include/tbe/tbe.h version_lines REGEX "^#define TBE_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(densetbe VERSION ${version} LANGUAGES C
        DESCRIPTION "Dense table-batched embedding lookups and their gradients")

set(is_top_level OFF)
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(is_top_level ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

option(TBE_BUILD_PROGRAMS "Build the examples and the benchmarks" ${is_top_level})
option(TBE_BUILD_TESTS "Build the tests" OFF)
set(TBE_EMULATOR AUTO CACHE STRING "Build the tests' CUDA emulator: ON, OFF, or AUTO where possible")
option(TBE_WERROR "Treat warnings as errors" OFF)
set(TBE_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
include(GNUInstallDirs)
include(cmake/flags.cmake)
include(cmake/cuda.cmake)

add_subdirectory(src)
include(cmake/install.cmake)
if(TBE_BUILD_PROGRAMS)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(TBE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
