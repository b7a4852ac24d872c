# Everything but the sort, which the tests' emulator replaces.
set(sources
  backend.cu
  backward/backward.cu
  backward/chunk_sums.cu
  backward/grouping.cu
  backward/hot_rows.cu
  backward/sample_weight_gradient.cu
  backward/small_sort.cu
  backward/sparse_rows.cu
  backward/workspace.cu
  forward/maxima.cu
  forward/pooled.cu
  forward/unpooled.cu
  fused/fused_step.cu
  fused/norms.cu
  fused/summed_gradient.cu
  fused/terms.cu
  fused/workspace.cu
  host/memory.cu
  host/resident.cu
  host/runtime.cu
  step/step.cu
  step/verdict.cu
  tables/convert.cu
  tables/initialise.cu
  tables/quantise.cu
  tables/transfer.cu)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

if(TBE_HAS_CUDA)
  add_library(tbe_cuda_objects OBJECT backward/sort.cu ${sources})
  set_source_files_properties(${sources} PROPERTIES COMPILE_DEFINITIONS "${TBE_CUDA_TUNING}")
else()
  add_library(tbe_cuda_objects OBJECT absent.c)
endif()
target_include_directories(tbe_cuda_objects PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tbe_cuda_objects SYSTEM PRIVATE ${TBE_BORROWED_HEADERS})
set_target_properties(tbe_cuda_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
