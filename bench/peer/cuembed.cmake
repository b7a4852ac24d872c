# The program that times densetbe beside NVIDIA's cuEmbed, whose headers the user brings.
set(TBE_CUEMBED "" CACHE PATH "A copy of NVIDIA's cuEmbed, which adds the target cuembed")

# The driver alone, which the tests link over a stand-in.
add_library(cuembed_objects OBJECT EXCLUDE_FROM_ALL
            peer/agreement.c peer/cuembed.c peer/exact_inputs.c peer/stacks.c)
target_include_directories(cuembed_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

if(NOT TBE_CUEMBED)
  return()
endif()

# Its headers include each other from the repository's root, which may be up to two folders higher.
set(cuembed_header cuembed/include/embedding_lookup.cuh)
foreach(up ../.. .. .)
  get_filename_component(folder "${TBE_CUEMBED}/${up}" ABSOLUTE)
  if(IS_DIRECTORY "${TBE_CUEMBED}" AND EXISTS "${folder}/${cuembed_header}")
    set(cuembed_root "${folder}")
  endif()
endforeach()
if(NOT cuembed_root)
  message(FATAL_ERROR "TBE_CUEMBED is ${TBE_CUEMBED}, which has no ${cuembed_header}. "
                      "Name the root of a copy of https://github.com/NVIDIA/cuEmbed")
elseif(NOT TBE_HAS_CUDA)
  message(FATAL_ERROR "TBE_CUEMBED is set, and this build has no CUDA")
endif()

add_library(cuembed_adapter OBJECT EXCLUDE_FROM_ALL peer/adapter.cu)
target_include_directories(cuembed_adapter SYSTEM PRIVATE "${cuembed_root}")
# In place of this project's flags, whose ban on fused multiply-add would slow cuEmbed down.
set_target_properties(cuembed_adapter PROPERTIES
  COMPILE_OPTIONS "$<$<BOOL:${TBE_WERROR}>:-Werror=all-warnings>")

add_executable(cuembed EXCLUDE_FROM_ALL)
target_link_libraries(cuembed PRIVATE cuembed_objects cuembed_adapter bench_objects bench_gpu_objects
                                      tbe::tbe m ${TBE_CUDA_LIBRARIES} Threads::Threads)
