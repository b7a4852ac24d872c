add_library(tbe_bench_common STATIC model.c options.c report.c sampling.c workloads.c)
target_link_libraries(tbe_bench_common PUBLIC tbe::tbe m)

add_executable(speed speed.c ceiling.c timing.c)
add_executable(footprint footprint.c)
target_link_libraries(speed PRIVATE tbe_bench_common)
target_link_libraries(footprint PRIVATE tbe_bench_common)

if(TBE_TARGET_IS_X86_64)
  set_source_files_properties(ceiling.c PROPERTIES COMPILE_OPTIONS "${TBE_AVX2_FLAGS}")
endif()
