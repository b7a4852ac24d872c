add_library(tbe_objects OBJECT
  api/arguments.c
  api/bag_lengths.c
  api/batch.c
  api/buffers.c
  api/context.c
  api/copies.c
  api/devices.c
  api/gradients.c
  api/initialise.c
  api/layout.c
  api/micro_batches.c
  api/misfits.c
  api/optimizer.c
  api/passes.c
  api/reports.c
  api/steps.c
  api/table_names.c
  api/text.c
  api/threads.c
  api/version.c
  api/weights.c
  core/error.c
  cpu/backend.c
  cpu/backward/backward.c
  cpu/backward/grouping.c
  cpu/backward/merging.c
  cpu/backward/reduction.c
  cpu/backward/sample_weight_gradient.c
  cpu/backward/small_tables.c
  cpu/backward/sort.c
  cpu/backward/sparse_rows.c
  cpu/backward/winners.c
  cpu/backward/workspace.c
  cpu/forward/direct.c
  cpu/forward/forward.c
  cpu/forward/listed.c
  cpu/forward/small_blocks.c
  cpu/isa/detect.c
  cpu/shared/bag_jobs.c
  cpu/shared/faults.c
  cpu/shared/long_sum.c
  cpu/shared/slices.c
  cpu/shared/sum_list.c
  cpu/shared/tasks.c
  cpu/step/bound.c
  cpu/step/fused.c
  cpu/step/norms.c
  cpu/step/rows.c
  cpu/step/step.c
  cpu/step/unstored.c
  cpu/tables/initialise.c
  cpu/tables/transfer.c
  system/pages.c
  system/pool.c
  system/processors.c)
target_include_directories(tbe_objects PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tbe_objects PRIVATE Threads::Threads)
set_target_properties(tbe_objects PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)

# Unoptimised, the inlined kernels are many times slower and need hundreds of KiB of stack. A parent
# project may have no build type, and one in Debug does not want to debug the kernels.
target_compile_options(tbe_objects PRIVATE $<$<AND:$<COMPILE_LANGUAGE:C>,$<CONFIG:>>:-O3>)

foreach(isa ${TBE_INSTRUCTION_SETS})
  string(TOUPPER ${isa} upper)
  target_sources(tbe_objects PRIVATE cpu/isa/${isa}.c)
  set_property(SOURCE cpu/isa/${isa}.c PROPERTY COMPILE_OPTIONS ${TBE_${upper}_FLAGS} $<$<CONFIG:Debug>:-O2>)
endforeach()

if(TBE_HAS_FILES)
  target_sources(tbe_objects PRIVATE
    io/base.c
    io/base_path.c
    io/budget.c
    io/changes.c
    io/checkpoint.c
    io/checksum.c
    io/comparison.c
    io/delta.c
    io/file.c
    io/header.c
    io/index.c
    io/json.c
    io/knapsack.c
    io/known_names.c
    io/load.c
    io/loss.c
    io/metadata.c
    io/numbering.c
    io/other_formats.c
    io/packed.c
    io/partial.c
    io/permissions.c
    io/piece.c
    io/replacement.c
    io/safetensors.c
    io/save.c
    io/scan.c
    io/selection.c
    io/spec.c
    io/stream.c
    io/system.c
    io/ties.c
    io/verify.c
    io/writer.c)
  target_include_directories(tbe_objects SYSTEM PRIVATE ${TBE_JANSSON_INCLUDE_DIR} ${TBE_XXHASH_INCLUDE_DIR})
else()
  target_sources(tbe_objects PRIVATE io/absent.c)
endif()

add_subdirectory(cuda)

set(objects $<TARGET_OBJECTS:tbe_objects> $<TARGET_OBJECTS:tbe_cuda_objects>)
add_library(tbe SHARED ${objects})
add_library(tbe_static STATIC ${objects})
target_link_options(tbe PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tbe PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
foreach(library tbe tbe_static)
  add_library(tbe::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tbe LINKER_LANGUAGE C)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE ${TBE_CUDA_LIBRARIES} ${TBE_FILE_LIBRARIES} Threads::Threads m)
endforeach()
