# For the GPU check's sweep: the runner and the speed benchmark over kernels with other constants.
# Entry N of the list, such as TBE_A=1,TBE_B=2, gives the targets variantN_plain_runner and
# variantN_speed. They share every object with the main build except the kernels' own. A build with
# the emulator has emulated_variantN_plain_runner and emulated_variantN_speed in their place.
set(TBE_CUDA_VARIANTS "" CACHE STRING "Sets of definitions that override src/cuda/tuning.cuh")

get_directory_property(kernels DIRECTORY ${PROJECT_SOURCE_DIR}/src/cuda DEFINITION sources)
set(prefix "")
set(library tbe_static)
if(TARGET tbe_emulated)
  set(prefix emulated_)
  set(library tbe_emulated)
endif()

function(add_variant name definitions)
  add_library(${name}_kernels OBJECT EXCLUDE_FROM_ALL ${kernels})
  if(TARGET tbe_emulated)
    emulate(${name}_kernels ${kernels})
  endif()
  target_compile_definitions(${name}_kernels PRIVATE ${definitions})
  target_include_directories(${name}_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${name}_kernels SYSTEM PRIVATE ${TBE_BORROWED_HEADERS})
  set_target_properties(${name}_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)

  add_runner(${name}_plain_runner plain ${library} ${gpu_suites})
  add_executable(${name}_speed)
  target_link_libraries(${name}_speed PRIVATE speed_objects bench_objects bench_gpu_objects ${library})

  # The linker takes from the static library only what these objects lack: the C code and the sort.
  foreach(program ${name}_plain_runner ${name}_speed)
    target_sources(${program} PRIVATE $<TARGET_OBJECTS:${name}_kernels>)
    set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL ON)
  endforeach()
endfunction()

set(index 0)
foreach(variant ${TBE_CUDA_VARIANTS})
  string(REPLACE "," ";" definitions ${variant})
  add_variant(${prefix}variant${index} "${definitions}")
  math(EXPR index "${index} + 1")
endforeach()
