# Decides whether the library gets its CUDA back end (TBE_HAS_CUDA), and sets nvcc up.
set(TBE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO where nvcc is found")
set(TBE_CUDA_TUNING "" CACHE STRING "Definitions that override src/cuda/tuning.cuh")
set(oldest_toolkit 12.0)

string(TOUPPER "${TBE_CUDA}" wanted)
set(TBE_HAS_CUDA OFF)
if(wanted OR (TBE_BUILD_TESTS AND TBE_EMULATOR)) # which needs the headers alone
  find_package(CUDAToolkit ${oldest_toolkit} QUIET)
endif()
if(CUDAToolkit_FOUND)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_headers.cmake)
endif()
if(wanted AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND NOT TBE_CUDA_HEADERS_LACK
   AND NOT CMAKE_CROSSCOMPILING)
  if(NOT DEFINED CMAKE_CUDA_COMPILER)
    # The toolkit may lie outside PATH. The check fails where nvcc rejects the host compiler.
    if(NOT DEFINED ENV{CUDACXX})
      set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
    endif()
    include(CheckLanguage)
    check_language(CUDA)
  endif()
  if(CMAKE_CUDA_COMPILER)
    set(TBE_HAS_CUDA ON)
  else()
    unset(CMAKE_CUDA_COMPILER CACHE) # so that the next run looks again
  endif()
endif()

if(NOT TBE_HAS_CUDA)
  set(cause "no working nvcc ${oldest_toolkit} or later was found")
  set(level STATUS)
  if(TBE_CUDA_HEADERS_LACK)
    set(cause "${TBE_CUDA_HEADERS_LACK}")
    set(level WARNING) # whoever has a toolkit expects a build with CUDA
  endif()
  if(wanted STREQUAL AUTO)
    message(${level} "Building for the CPU alone: ${cause}")
  elseif(wanted)
    message(FATAL_ERROR "TBE_CUDA is ${TBE_CUDA}, and ${cause}")
  endif()
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS}) # which CMake itself reads on the first run alone
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)
  tbe_default_architectures(${CMAKE_CUDA_COMPILER} CMAKE_CUDA_ARCHITECTURES)
endif()

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY None) # named below, so that it also reaches programs in plain C
enable_language(CUDA)

# The same strict FP32 as on the CPU, whatever CUDAFLAGS asks for.
set(TBE_NVCC_FLAGS -fmad=false -ftz=false -prec-div=true -prec-sqrt=true)
if(TBE_WERROR)
  list(APPEND TBE_NVCC_FLAGS -Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${TBE_NVCC_FLAGS}>")

# Static, so that the library loads on a machine with no driver. CUB needs the C++ library.
get_target_property(static_runtime CUDA::cudart_static IMPORTED_LOCATION)
set(TBE_CUDA_LIBRARIES ${static_runtime} -lstdc++ -ldl -lrt)
