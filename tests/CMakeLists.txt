# A suite NAME is the array NAME_cases in cases/NAME.c, and slow_NAME is in the same file.
set(common_suites known_values bad_batches bad_arguments addressing thresholds random_shapes numerics
                  transfers initialisation records optimizers optimizer_settings failed_steps
                  fused_steps failed_fused_steps norms table_names formats padding
                  conversions quantiser frozen_tables max_pooling fixed_bags)
if(TBE_HAS_FILES)
  list(APPEND common_suites files quantised_files checksums deltas)
  # The same on every back end.
  set(file_suites foreign_files missing_tables packed_rows bad_files failed_saves delta_bases
                  bad_deltas delta_swaps)
endif()
set(cpu_suites ${common_suites} forward_routes threads quotas memory dispatch slow_thresholds
               slow_random_shapes)
set(kernel_suites known_values bad_batches addressing thresholds forward_routes random_shapes numerics
               transfers optimizers optimizer_settings failed_steps fused_steps failed_fused_steps
               norms formats padding conversions quantiser frozen_tables max_pooling fixed_bags
               slow_thresholds slow_random_shapes)
set(gpu_suites ${common_suites} gpu_forward gpu_backward gpu_step gpu_streams gpu_memory slow_thresholds
               slow_random_shapes)
set(emulated_suites ${gpu_suites} gpu_runtime)

add_library(tbe_test_support OBJECT
  support/arena.c
  support/checkpoints.c
  support/failing_disk.c
  support/failing_system.c
  support/fixture.c
  support/guarded.c
  support/micro_batches.c
  support/mirror.c
  support/numbers.c
  support/on_device.c
  support/problem.c
  support/quantised.c
  support/random_problems.c
  support/reference.c
  support/saved.c
  support/scratch.c
  support/shapes.c
  support/sparse.c
  support/testing.c
  support/training.c)
target_include_directories(tbe_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(tbe_test_support PUBLIC TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# The reference runs on one thread, and ThreadSanitizer would spend most of a case on it. It still
# sees the results being read, as the reference passes them to memcpy and memcmp.
set_source_files_properties(support/numbers.c support/reference.c PROPERTIES
                            COMPILE_OPTIONS -fno-sanitize=thread)
set(wrapped malloc calloc mmap madvise pthread_create open fallocate pread write fsync close rename
    linkat sync_file_range
    tbe_forward tbe_backward tbe_zero_gradient_rows tbe_step tbe_fused_step tbe_gradient_norms
    tbe_gradient_norms_with_weights
    tbe_init_uniform tbe_init_normal tbe_import_table tbe_export_table tbe_import_rows tbe_export_rows)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(tbe_test_support INTERFACE ${wrapped})

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()

# add_runner(NAME FRAMEWORK LIBRARY SUITE...), where the framework is check or plain.
function(add_runner name framework library)
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}_suites.c)
  if(NOT TARGET ${framework}_main)
    add_library(${framework}_main OBJECT runners/${framework}_runner.c)
    target_link_libraries(${framework}_main PUBLIC tbe_test_support
                          $<$<STREQUAL:${framework},check>:PkgConfig::CHECK>)
  endif()
  list(REMOVE_DUPLICATES ARGN)
  foreach(suite ${ARGN})
    string(APPEND suite_declarations "extern const test_case ${suite}_cases[];\n")
    string(APPEND suite_entries "    {\"${suite}\", ${suite}_cases},\n")
    string(REGEX REPLACE "^slow_" "" file ${suite})
    if(NOT TARGET cases_${file})
      add_library(cases_${file} OBJECT cases/${file}.c)
      target_include_directories(cases_${file} PRIVATE ${PROJECT_SOURCE_DIR}/src)
      target_include_directories(cases_${file} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
      target_link_libraries(cases_${file} PRIVATE tbe_test_support)
    endif()
    target_link_libraries(${name} PRIVATE cases_${file})
  endforeach()
  configure_file(suites.c.in ${name}_suites.c @ONLY)
  target_link_libraries(${name} PRIVATE ${framework}_main tbe_test_support ${library} Threads::Threads m)
endfunction()

# add_suites(BACKEND RUNNER ENVIRONMENT SUITE...), where the runner and the environment may be lists.
# A back end that is missing reports itself skipped.
function(add_suites backend runner environment)
  foreach(suite ${ARGN})
    add_test(NAME ${backend}.${suite} COMMAND ${runner} ${suite})
    set_tests_properties(${backend}.${suite} PROPERTIES ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77)
    if(suite MATCHES "thresholds|random_shapes") # the longest go first, so that none is left to run alone
      set_tests_properties(${backend}.${suite} PROPERTIES COST 10)
    endif()
  endforeach()
endfunction()

function(add_skipped name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

set(linked_suites ${cpu_suites} ${file_suites})
if(TBE_HAS_CUDA)
  list(APPEND linked_suites ${gpu_suites})
endif()
add_runner(plain_runner plain tbe_static ${linked_suites})
# The cases count the bags that take each of the forward's routes.
target_link_options(cases_forward_routes INTERFACE
                    LINKER:--wrap=tbe_list_small_blocks,--wrap=tbe_pool_directly,--wrap=tbe_list_slice)
if(CHECK_FOUND)
  set(framework check)
  add_runner(check_runner check tbe_static ${linked_suites})
  add_test(NAME plain_runner COMMAND plain_runner known_values)
else()
  message(STATUS "Check was not found: the plain runner runs the tests")
  set(framework plain)
endif()
foreach(isa ${TBE_INSTRUCTION_SETS})
  string(TOUPPER ${isa} upper)
  if(TBE_${upper}_BRIEF)
    add_suites(${isa} ${framework}_runner TBE_ISA=${isa} ${kernel_suites})
  else()
    add_suites(${isa} ${framework}_runner TBE_ISA=${isa} ${cpu_suites})
  endif()
endforeach()
add_suites(io ${framework}_runner TBE_TEST_DEVICE=cpu ${file_suites})
# On a GPU, starting a context and allocating take far longer than most cases' kernels.
set(in_the_arena TBE_TEST_DEVICE=cuda TBE_TEST_MEMORY=arena)
add_suites(gpu "plain_runner;--together" "${in_the_arena}" ${gpu_suites})

set(programs ${CMAKE_CURRENT_SOURCE_DIR}/programs)
add_test(NAME includes COMMAND bash ${programs}/includes.sh ${PROJECT_SOURCE_DIR})

set(emulator_needs "the emulator needs the CUDA Toolkit's headers, g++ 11 or later, and x86-64")
if(TBE_CUDA_HEADERS_LACK)
  set(emulator_needs "${TBE_CUDA_HEADERS_LACK}")
elseif(TBE_EMULATOR AND CUDAToolkit_FOUND AND TBE_TARGET_IS_X86_64 AND NOT CMAKE_CROSSCOMPILING)
  set(can_emulate ON)
  enable_language(CXX)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 11
   AND can_emulate)
  add_subdirectory(emulator)
  add_runner(emulated_plain_runner plain tbe_emulated ${emulated_suites})
  if(CHECK_FOUND)
    add_runner(emulated_check_runner check tbe_emulated ${emulated_suites})
  endif()
  add_suites(emulated emulated_${framework}_runner TBE_TEST_DEVICE=cuda ${emulated_suites})
  # The quicker suites once more, in the way that a GPU runs them.
  set(arena_suites ${gpu_suites})
  list(FILTER arena_suites EXCLUDE REGEX "thresholds|gpu_.*ward|random_shapes|optimizers|^fused_steps|norms|bad_batches|numerics|formats|padding|quantiser|frozen_tables|max_pooling|fixed_bags")
  add_suites(arena "emulated_plain_runner;--together" "${in_the_arena}" ${arena_suites})
  add_runner(planted_runner plain tbe_emulated planted_failures)
  add_test(NAME planted_failures COMMAND bash ${programs}/planted_failures.sh $<TARGET_FILE:planted_runner>)
elseif(TBE_EMULATOR STREQUAL ON)
  message(FATAL_ERROR "TBE_EMULATOR is ON, and ${emulator_needs}")
else()
  add_skipped(emulated "TBE_EMULATOR is ${TBE_EMULATOR}, and ${emulator_needs}")
endif()

# With UBSan's checks in them, the kernels take minutes to compile at -O2. The fuzzer's tables are so
# small that its kernels need no optimisation at all.
if(TBE_SANITIZE MATCHES undefined)
  set(level -O1)
  if(TBE_SANITIZE MATCHES fuzzer)
    set(level -O0)
  endif()
  foreach(isa ${TBE_INSTRUCTION_SETS})
    set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/cpu/isa/${isa}.c TARGET_DIRECTORY tbe_objects
                 APPEND PROPERTY COMPILE_OPTIONS ${level})
  endforeach()
  if(TARGET tbe_emulated)
    target_compile_options(tbe_emulated PRIVATE ${level})
  endif()
endif()

if(TBE_HAS_CUDA)
  set(kept_kernels ${CMAKE_CURRENT_BINARY_DIR}/kept_kernels)
  if(CMAKE_CUDA_COMPILER_LAUNCHER) # such as ccache, which would keep nothing
    file(REMOVE_RECURSE ${kept_kernels})
  else()
    set_property(TARGET tbe_cuda_objects PROPERTY CUDA_COMPILER_LAUNCHER
                 bash ${programs}/keep_kernels.sh ${kept_kernels})
  endif()
  add_test(NAME compiled_kernels COMMAND bash ${programs}/compiled_kernels.sh ${PROJECT_SOURCE_DIR}
           ${kept_kernels} ${CMAKE_CUDA_COMPILER} ${TBE_NVCC_FLAGS})
  add_executable(cub_sort programs/cub_sort.cu)
  target_include_directories(cub_sort PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(cub_sort PRIVATE tbe_static)
  set(mocked cudaGetLastError cudaPeekAtLastError cudaGetDevice cudaGetDeviceCount cudaDeviceGetAttribute
      cudaFuncGetAttributes cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags cudaMemsetAsync
      __cudaPushCallConfiguration __cudaPopCallConfiguration __cudaGetKernel __cudaLaunchKernel
      cudaLaunchKernel)
  list(TRANSFORM mocked PREPEND LINKER:--wrap=)
  target_link_options(cub_sort PRIVATE ${mocked})
  add_test(NAME cub_sort COMMAND cub_sort)
  add_test(NAME toolkits COMMAND bash ${programs}/toolkits.sh ${PROJECT_SOURCE_DIR} ${CMAKE_CUDA_COMPILER})
  set_tests_properties(toolkits PROPERTIES SKIP_RETURN_CODE 77)
  set_tests_properties(compiled_kernels toolkits PROPERTIES COST 20)
else()
  add_skipped(compiled_kernels "this build has no nvcc")
endif()

if(TARGET ratings)
  add_executable(print_ratings programs/print_ratings.c)
  target_link_libraries(print_ratings PRIVATE ratings)
endif()

if(TBE_HAS_FILES)
  add_executable(serve_batch programs/serve_batch.c)
  target_link_libraries(serve_batch PRIVATE tbe::tbe)
  add_executable(fuzz_loader EXCLUDE_FROM_ALL fuzz/loader.c)
  target_link_libraries(fuzz_loader PRIVATE tbe::tbe_static -fsanitize=fuzzer)
else()
  add_skipped(io "this build has no jansson")
endif()

# add_gpu_programs(BACKEND PREFIX [CUEMBED])
function(add_gpu_programs backend prefix)
  add_test(NAME ${backend}.programs COMMAND bash ${programs}/gpu_programs.sh
           $<TARGET_FILE:${prefix}recommend> $<TARGET_FILE:${prefix}speed> $<TARGET_FILE:${prefix}footprint>
           ${ARGN})
  set_tests_properties(${backend}.programs PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

if(CMAKE_CROSSCOMPILING)
  add_skipped(programs "their scripts cannot start a program for another processor")
elseif(TBE_BUILD_PROGRAMS)
  add_test(NAME recommender COMMAND bash ${programs}/recommender.sh $<TARGET_FILE:recommend>)
  set_tests_properties(recommender PROPERTIES SKIP_RETURN_CODE 77)
  add_test(NAME benchmarks COMMAND bash ${programs}/benchmarks.sh $<TARGET_FILE:speed>
           $<TARGET_FILE:footprint> $<TARGET_FILE:training>)
  if(TBE_HAS_FILES)
    add_test(NAME io.programs COMMAND bash ${programs}/file_programs.sh $<TARGET_FILE:tbe_command>
             $<TARGET_FILE:serve> $<TARGET_FILE:files> ${CMAKE_CURRENT_SOURCE_DIR}/saved/tables_v1.safetensors)
  endif()
  add_gpu_programs(gpu "")
  # It measures the whole GPU's memory, which the other tests would change meanwhile.
  set_tests_properties(gpu.programs PROPERTIES RUN_SERIAL ON)
  if(TARGET tbe_emulated)
    foreach(program recommend speed footprint training cuembed)
      add_executable(emulated_${program})
      target_link_libraries(emulated_${program} PRIVATE ${program}_objects tbe_emulated)
    endforeach()
    foreach(program speed footprint training cuembed)
      target_link_libraries(emulated_${program} PRIVATE bench_objects bench_gpu_objects)
    endforeach()
    add_library(peer_stand_in OBJECT)
    emulate(peer_stand_in emulator/peer_stand_in.cu)
    target_include_directories(peer_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/bench)
    target_link_libraries(emulated_cuembed PRIVATE peer_stand_in)
    add_gpu_programs(emulated emulated_ $<TARGET_FILE:emulated_cuembed>)
  endif()
  include(variants.cmake)
  # The GPU check compiles this before it has a build. The target is for clang-tidy.
  add_library(read_ratings OBJECT programs/read_ratings.c)
  target_include_directories(read_ratings PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  if(NOT TBE_SANITIZE)
    add_test(NAME installed COMMAND bash ${programs}/installed.sh ${PROJECT_SOURCE_DIR}
             ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
    add_test(NAME without_files COMMAND bash ${programs}/without_files.sh ${PROJECT_SOURCE_DIR})
    set_tests_properties(without_files PROPERTIES COST 20)
  endif()
endif()
