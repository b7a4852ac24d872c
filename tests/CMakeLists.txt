# A suite NAME is the array NAME_cases in cases/NAME.c. Each runs once per back end.
set(suites known_values bad_batches bad_arguments addressing thresholds random_shapes numerics
           threads memory transfers initialisation dispatch)
set(slow_suites slow_thresholds slow_random_shapes)
set(backends avx2 portable)

foreach(suite ${suites} ${slow_suites})
  string(APPEND suite_declarations "extern const test_case ${suite}_cases[];\n")
  string(APPEND suite_entries "    {\"${suite}\", ${suite}_cases},\n")
endforeach()
configure_file(suites.c.in suites.c @ONLY)

list(TRANSFORM suites REPLACE "(.+)" "cases/\\1.c" OUTPUT_VARIABLE case_files)
add_library(tbe_cases OBJECT ${case_files} ${CMAKE_CURRENT_BINARY_DIR}/suites.c
  support/failing_system.c
  support/fixture.c
  support/guarded.c
  support/numbers.c
  support/problem.c
  support/reference.c
  support/testing.c)
target_include_directories(tbe_cases PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tbe_cases PUBLIC tbe_static Threads::Threads m)
target_link_options(tbe_cases INTERFACE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=mmap,--wrap=madvise,--wrap=pthread_create)

add_executable(plain_runner runners/plain_runner.c)
target_link_libraries(plain_runner PRIVATE tbe_cases)

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()
if(CHECK_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_executable(check_runner runners/check_runner.c)
  target_link_libraries(check_runner PRIVATE tbe_cases PkgConfig::CHECK)
  set(runner check_runner)
  add_test(NAME plain_runner COMMAND plain_runner known_values)
else()
  message(STATUS "Check was not found: the plain runner runs the tests")
  set(runner plain_runner)
endif()

foreach(backend ${backends})
  foreach(suite ${suites} ${slow_suites})
    add_test(NAME ${backend}.${suite} COMMAND ${runner} ${suite})
    set_tests_properties(${backend}.${suite} PROPERTIES
      ENVIRONMENT TBE_ISA=${backend} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()

if(TBE_BUILD_PROGRAMS AND NOT CMAKE_CROSSCOMPILING)
  set(programs ${CMAKE_CURRENT_SOURCE_DIR}/programs)
  add_test(NAME recommender COMMAND bash ${programs}/recommender.sh $<TARGET_FILE:recommend>)
  add_test(NAME benchmarks COMMAND bash ${programs}/benchmarks.sh $<TARGET_FILE:speed>
           $<TARGET_FILE:footprint>)
  if(NOT TBE_SANITIZE)
    add_test(NAME installed COMMAND bash ${programs}/installed.sh ${PROJECT_SOURCE_DIR}
             ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
  endif()
endif()
