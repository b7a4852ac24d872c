# The library's .cu files, compiled for the host, over a stand-in for the CUDA runtime.


add_library(emulator STATIC block.cpp devices.cpp fiber.cpp memory.cpp streams.cpp)
target_include_directories(emulator PUBLIC ..)
target_include_directories(emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(emulator PUBLIC Threads::Threads)
set_source_files_properties(block.cpp fiber.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

# Kernels reinterpret bytes as vectors, and hold pragmas that are meant for nvcc.
function(emulate target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
    "-xc++;-include;emulator/prelude.h;-fno-strict-aliasing;-Wno-unknown-pragmas")
  target_sources(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PUBLIC emulator)
endfunction()

add_library(tbe_emulated STATIC $<TARGET_OBJECTS:tbe_objects> sort.cpp)
get_directory_property(kernels DIRECTORY ${PROJECT_SOURCE_DIR}/src/cuda DEFINITION sources)
emulate(tbe_emulated ${kernels})
target_compile_definitions(tbe_emulated PRIVATE ${TBE_CUDA_TUNING})
target_include_directories(tbe_emulated PUBLIC ${PROJECT_SOURCE_DIR}/include
                                        PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tbe_emulated PUBLIC m ${CMAKE_DL_LIBS} ${TBE_FILE_LIBRARIES})
set_target_properties(emulator tbe_emulated PROPERTIES POSITION_INDEPENDENT_CODE ON)

# For the Python tests, which load the library at run time.
add_library(tbe_emulated_shared SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:tbe_objects>)
target_link_libraries(tbe_emulated_shared PRIVATE tbe_emulated)
# Or PyTorch's own CUDA runtime would take the stand-in's place.
target_link_options(tbe_emulated_shared PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
set_target_properties(tbe_emulated_shared PROPERTIES OUTPUT_NAME tbe_emulated)
if(TARGET tbe_native AND NOT TBE_SANITIZE)
  tbe_stage_package(emulated_package tbe_emulated_shared)
endif()

add_executable(planted_bugs)
emulate(planted_bugs planted_bugs.cu)
add_test(NAME emulator.planted_bugs COMMAND bash ${PROJECT_SOURCE_DIR}/tests/programs/planted_bugs.sh
         $<TARGET_FILE:planted_bugs> "${TBE_SANITIZE}")
